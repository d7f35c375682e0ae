//! Black-box tests of the `cachecar` binary.

mod fleet;
mod guardrails;
mod import;
mod providers;
mod redis;
mod semantic;
mod subscriptions;
mod telemetry;
mod usage;
