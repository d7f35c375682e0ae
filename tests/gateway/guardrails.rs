//! Black-box tests: guardrails.
