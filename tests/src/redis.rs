//! Test server: redis.
