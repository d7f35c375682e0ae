//! The usage ledger: what each request cost or saved, in SQLite or PostgreSQL.
