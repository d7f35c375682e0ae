//! The semantic tier: embedders, the verifier and vector stores.
