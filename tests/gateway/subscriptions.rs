//! Black-box tests: subscriptions.
