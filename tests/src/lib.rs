//! Black-box tests, and the servers that they run against.

pub mod collector;
pub mod postgres;
pub mod redis;
pub mod vector_stores;
