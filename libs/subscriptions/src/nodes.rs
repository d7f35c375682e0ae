//! From a provider's body to the file that is published: checked, tidied and filtered. No I/O.

mod clash;
mod cut;
mod multiplier;
#[cfg(test)]
mod tests;
mod v2ray;
pub mod yaml;

pub use self::cut::find_cut;
pub use self::multiplier::Filter;
use crate::pair::Format;

#[derive(Debug, PartialEq, Eq)]
pub struct Prepared {
    pub text: String,
    pub kept: usize,
    pub removed: usize,
}

/// Why a body is not published. Bodies hold credentials, so none of these quotes one.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadBody {
    #[error("it is empty")]
    Empty,
    #[error("it is not UTF-8 text")]
    NotText,
    #[error("it is an HTML page")]
    Html,
    #[error("it is neither Base64 nor a list of links")]
    NotBase64,
    #[error("it is cut short")]
    Cut,
    #[error("its YAML is refused at line {line}: {cause}")]
    Yaml { line: usize, cause: String },
    #[error("`{at}` {cause}")]
    Clash { at: String, cause: &'static str },
    #[error("it is not a Clash config: it has neither `proxies` nor `proxy-providers`")]
    NotClash,
    #[error("it is too large once its aliases are written out")]
    TooLarge,
    #[error("it has no nodes")]
    NoNodes,
    #[error("maxMultiplier leaves none of its {0} nodes")]
    AllRemoved(usize),
}

impl BadBody {
    fn nothing_left(removed: usize) -> Self {
        match removed {
            0 => Self::NoNodes,
            _ => Self::AllRemoved(removed),
        }
    }
}

pub fn prepare(format: Format, body: &[u8], filter: &Filter) -> Result<Prepared, BadBody> {
    let text = to_text(body)?;
    match format {
        Format::V2ray => v2ray::prepare(&text, filter),
        Format::Clash => clash::prepare(&text, filter),
    }
}

/// Panels show the quota and the expiry date as nodes. A list of only these is of no use.
fn is_notice(name: &str) -> bool {
    let starts = ["剩余流量", "套餐到期", "距离下次重置", "过期时间"];
    starts.iter().any(|start| name.starts_with(start))
}

/// Text with no byte-order mark and with `\n` line ends.
pub fn to_text(body: &[u8]) -> Result<String, BadBody> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(body);
    if is_malformed || text.contains('\0') {
        return Err(BadBody::NotText);
    }
    match text.trim_start().as_bytes() {
        [] => Err(BadBody::Empty),
        [b'<', next, ..] if *next != b'<' => Err(BadBody::Html),
        _ => Ok(text.replace("\r\n", "\n").replace('\r', "\n")),
    }
}
