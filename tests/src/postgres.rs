//! Test server: postgres.
