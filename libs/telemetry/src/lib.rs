//! Traces, metrics and logs for the sidecar and the operator.
