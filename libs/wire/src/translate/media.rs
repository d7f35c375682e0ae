//! Images and documents, as every API can take them.

use std::borrow::Cow;

use cachecar_core::json::Node;

use super::refuse;
use crate::doc::Doc;
use crate::prompt::Obstacle;

const TYPES: [&str; 5] = [
    "image/png",
    "image/jpeg",
    "image/gif",
    "image/webp",
    "application/pdf",
];

pub enum Media<'a> {
    /// An image that the provider must fetch.
    Remote(Node<'a>),
    Inline {
        mime: &'static str,
        base64: Cow<'a, str>,
    },
}

impl<'a> Media<'a> {
    pub fn of(source: Node<'a>) -> Result<Self, Obstacle<'a>> {
        if source.raw().starts_with(b"\"http") {
            return Ok(Self::Remote(source));
        }
        let parts = match source.as_str() {
            Some(url) => split_data_url(url),
            None => source.text("media_type").zip(source.text("data")),
        };
        let inline = parts.and_then(|(mime, base64)| {
            let mime = if mime == "image/jpg" {
                "image/jpeg"
            } else {
                &mime
            };
            let mime = TYPES.into_iter().find(|&it| it == mime)?;
            Some(Self::Inline { mime, base64 })
        });
        let cause = "it must be a base64 data URL of a PNG, JPEG, GIF, WebP or PDF";
        inline.map_or_else(|| refuse(source, "", cause), Ok)
    }

    pub fn is_document(&self) -> bool {
        matches!(self, Self::Inline { mime, .. } if !mime.starts_with("image/"))
    }

    pub fn into_url(self) -> Doc<'a> {
        match self {
            Self::Remote(url) => url.into(),
            Self::Inline { mime, base64 } => format!("data:{mime};base64,{base64}").into(),
        }
    }
}

fn split_data_url(url: Cow<'_, str>) -> Option<(Cow<'_, str>, Cow<'_, str>)> {
    fn split(url: &str) -> Option<(&str, &str)> {
        url.strip_prefix("data:")?.split_once(";base64,")
    }
    match url {
        Cow::Borrowed(url) => split(url).map(|(mime, data)| (mime.into(), data.into())),
        Cow::Owned(url) => {
            split(&url).map(|(mime, data)| (mime.to_owned().into(), data.to_owned().into()))
        }
    }
}
