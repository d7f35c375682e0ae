//! What the operator reports on each resource.
