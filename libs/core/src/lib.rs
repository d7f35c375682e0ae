//! What every part of the gateway shares: requests, answers, JSON and event streams.
