//! Black-box tests: exact.
