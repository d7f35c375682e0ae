//! Paired subscription files, kept consistent on a shared volume.
