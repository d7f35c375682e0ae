//! Test server: vector_stores.
