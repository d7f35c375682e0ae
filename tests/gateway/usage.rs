//! Black-box tests: usage.
