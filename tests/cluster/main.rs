//! Tests on a real one-node cluster.
