//! Black-box tests, and the servers that they run against.
