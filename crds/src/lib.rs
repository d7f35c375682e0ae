//! The cachecar resource types, and their compilation into a sidecar's config.
