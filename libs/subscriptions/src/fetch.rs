//! Asks a provider for one format. A URL holds the account's token, so no error names one.

use std::error::Error;
use std::time::Duration;

use cachecar_crds::value::Secret;
use reqwest::header::{LOCATION, USER_AGENT};
use reqwest::{Response, StatusCode};
use url::Url;

use crate::pair::Format;
use crate::store::Headers;

const MOST_REDIRECTS: usize = 5;
const LONGEST_HEADER: usize = 2048;

pub const USERINFO: &str = "subscription-userinfo";
pub const FILE_NAME: &str = "content-disposition";
/// The provider's headers that clients rely on, which are stored and sent on.
pub const HEADERS: [&str; 7] = [
    USERINFO,
    FILE_NAME,
    "profile-update-interval",
    "profile-web-page-url",
    "profile-title",
    "support-url",
    "announce",
];

#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error("the URL is not an http or https URL")]
    BadUrl,
    #[error("the provider answered {0}")]
    Status(StatusCode),
    #[error("the provider redirects {0}")]
    Redirect(&'static str),
    #[error("the body is larger than maxSize, which is {0} bytes")]
    TooLarge(usize),
    #[error("the provider did not finish within {0:?}")]
    Timeout(Duration),
    #[error("{0}")]
    Network(String),
}

pub struct Fetched {
    pub body: Vec<u8>,
    pub headers: Headers,
}

#[derive(Clone)]
pub struct Fetcher {
    pub http: reqwest::Client,
    pub timeout: Duration,
    pub max_size: usize,
}

impl Fetcher {
    pub async fn fetch(&self, url: &Secret, format: Format) -> Result<Fetched, FetchError> {
        let url = Url::parse(url.expose()).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let fetch = async {
            let response = self.get(url.ok_or(FetchError::BadUrl)?, format).await?;
            self.read(response).await
        };
        let result = tokio::time::timeout(self.timeout, fetch).await;
        result.map_err(|_| FetchError::Timeout(self.timeout))?
    }

    async fn get(&self, mut url: Url, format: Format) -> Result<Response, FetchError> {
        // Panels choose the format by this. Plain `clash` would lose the newer protocols.
        let agent = match format {
            Format::V2ray => "v2rayN/7.12.5",
            Format::Clash => "clash.meta/1.19.10",
        };
        for _ in 0..=MOST_REDIRECTS {
            let request = self.http.get(url.clone()).header(USER_AGENT, agent);
            let response = request.send().await.map_err(|it| network(it, &url))?;
            match (response.status(), response.headers().get(LOCATION)) {
                (StatusCode::OK, _) => return Ok(response),
                (status, Some(location)) if status.is_redirection() => {
                    url = redirected(&url, location.as_bytes())?;
                }
                (status, _) => return Err(FetchError::Status(status)),
            }
        }
        Err(FetchError::Redirect("too many times"))
    }

    async fn read(&self, mut response: Response) -> Result<Fetched, FetchError> {
        let too_large = FetchError::TooLarge(self.max_size);
        let declared = response.content_length().unwrap_or(0);
        if declared > self.max_size as u64 {
            return Err(too_large);
        }
        let url = response.url().clone();
        let mut body = Vec::with_capacity(declared as usize);
        while let Some(chunk) = response.chunk().await.map_err(|it| network(it, &url))? {
            if body.len() + chunk.len() > self.max_size {
                return Err(too_large);
            }
            body.extend_from_slice(&chunk);
        }
        let headers = HEADERS.into_iter().filter_map(|name| {
            let value = response.headers().get(name)?.as_bytes();
            let text = String::from_utf8_lossy(value).into_owned();
            (value.len() <= LONGEST_HEADER).then(|| (name.to_owned(), text))
        });
        Ok(Fetched {
            body,
            headers: headers.collect(),
        })
    }
}

fn redirected(from: &Url, location: &[u8]) -> Result<Url, FetchError> {
    let to = from.join(&String::from_utf8_lossy(location));
    match to.as_ref().map(|to| (from.scheme(), to.scheme())) {
        Ok(("https", "http")) => Err(FetchError::Redirect("from https to http")),
        Ok((_, "http" | "https")) => to.map_err(|_| FetchError::BadUrl),
        _ => Err(FetchError::Redirect(
            "to something that is not a web address",
        )),
    }
}

/// The deepest cause. A certificate error would name the host, which is part of the secret.
fn network(error: reqwest::Error, url: &Url) -> FetchError {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |it| (*it).source());
    let cause = causes.last().unwrap_or(&error).to_string();
    FetchError::Network(cause.replace(url.host_str().unwrap_or("://"), "[host]"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_never_leaves_tls_or_the_web() {
        let from = Url::parse("https://panel.test/a?token=t").unwrap();
        let follow = |to: &str| redirected(&from, to.as_bytes()).ok().map(String::from);
        assert_eq!(follow("/b").as_deref(), Some("https://panel.test/b"));
        assert_eq!(follow("http://panel.test/b"), None);
        assert_eq!(follow("file:///b"), None);
    }
}
