//! Black-box tests: providers.
