//! The cachecar Kubernetes operator.
