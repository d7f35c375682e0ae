//! Test server: collector.
