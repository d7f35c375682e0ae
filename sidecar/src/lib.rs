//! The cachecar gateway.
