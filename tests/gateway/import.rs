//! Black-box tests: import.
