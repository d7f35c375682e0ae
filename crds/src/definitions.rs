//! The CustomResourceDefinitions, generated from the types.
