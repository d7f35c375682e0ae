//! What can go wrong with a request about an account, and the one place that makes it HTTP.

use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, RETRY_AFTER};
use axum::response::{IntoResponse, Response};
use cachecar_core::ApiError;
use cachecar_wire::Api;

use crate::fetch::FetchError;
use crate::nodes::BadBody;
use crate::pair::Format;
use crate::store::{Discarded, NoVersion};
use crate::volume::VolumeError;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("there is no such account, or the token is wrong")]
    Unknown,
    #[error("the account is disabled: a Secret that it refers to is missing or unlabelled")]
    Disabled,
    #[error("`target` must name a Clash or a v2ray client, such as clash or v2ray")]
    BadTarget,
    #[error("that generation is not kept; download both files again")]
    GenerationGone,
    #[error("the account has no complete version")]
    NoVersion,
    #[error("too many downloads are in progress")]
    Busy,
    #[error("the subscription volume is unavailable")]
    Unavailable,
    #[error(transparent)]
    Volume(#[from] VolumeError),
    #[error("cannot fetch {}: {}", .0.file(), .1)]
    Fetch(Format, FetchError),
    #[error("the provider's {} is refused: {}", .0.file(), .1)]
    Refused(Format, BadBody),
    #[error("the refresh is discarded: {0}")]
    Discarded(#[from] Discarded),
}

/// For those who download, and so are not told about paths or damage.
impl From<NoVersion> for Fault {
    fn from(cause: NoVersion) -> Self {
        match cause {
            NoVersion::NotKept => Self::GenerationGone,
            _ if cause.is_unread() => Self::Unavailable,
            _ => Self::NoVersion,
        }
    }
}

impl Fault {
    fn class(&self) -> (StatusCode, &'static str) {
        const UNAVAILABLE: StatusCode = StatusCode::SERVICE_UNAVAILABLE;
        match self {
            Self::Unknown => (StatusCode::NOT_FOUND, "unknown_account"),
            Self::Disabled => (UNAVAILABLE, "account_disabled"),
            Self::BadTarget => (StatusCode::BAD_REQUEST, "invalid_request"),
            Self::GenerationGone => (StatusCode::GONE, "generation_gone"),
            Self::NoVersion => (UNAVAILABLE, "no_version"),
            Self::Busy => (UNAVAILABLE, "busy"),
            Self::Unavailable | Self::Volume(_) => (UNAVAILABLE, "volume_unavailable"),
            Self::Fetch(..) => (StatusCode::BAD_GATEWAY, "fetch_failed"),
            Self::Refused(..) => (StatusCode::BAD_GATEWAY, "invalid_subscription"),
            Self::Discarded(_) => (StatusCode::CONFLICT, "refresh_discarded"),
        }
    }
}

impl IntoResponse for Fault {
    fn into_response(self) -> Response {
        let (status, code) = self.class();
        let body = Api::OpenAi.error_body(&ApiError::new(status, code, self.to_string()));
        let retry = (status == StatusCode::SERVICE_UNAVAILABLE).then_some([(RETRY_AFTER, "30")]);
        (
            status,
            [(CACHE_CONTROL, "no-store")],
            retry,
            axum::Json(body),
        )
            .into_response()
    }
}
