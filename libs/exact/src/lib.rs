//! The exact tier: answers by key, in memory and in Redis.
