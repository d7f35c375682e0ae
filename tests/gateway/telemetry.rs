//! Black-box tests: telemetry.
