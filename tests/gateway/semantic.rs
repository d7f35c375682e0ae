//! Black-box tests: semantic.
