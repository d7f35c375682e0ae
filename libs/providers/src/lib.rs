//! Routing to providers: retries, breakers, translation and prompt-cache planning.
