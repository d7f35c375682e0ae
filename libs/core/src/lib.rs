//! What every part of the gateway shares: requests, answers, JSON and event streams.
//!
//! Nothing here opens a socket or a file.

mod answer;
mod api;
mod breaker;
mod entry;
mod error;
pub mod json;
mod key;
mod record;
mod request;
pub mod sse;
pub mod summary;
mod tokens;
mod user_path;

pub use answer::{Answer, Body, Broken, Events};
pub use api::{Api, Endpoint};
pub use breaker::{Breaker, Health};
pub use entry::Entry;
pub use error::ApiError;
pub use key::{Key, KeyHasher};
pub use record::{Cost, Outcome, Purpose, Record, Reused};
pub use request::{Models, Request};
pub use tokens::Tokens;
pub use user_path::UserPath;
