//! The path by which an app says on whose behalf it calls.

use std::fmt;

use crate::ApiError;

const MAX_LENGTH: usize = 512;

/// A normalised path such as `/team/legal`. The default is the root, `/`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct UserPath(
    /// Empty for the root; otherwise each segment has a slash before it.
    String,
);

impl UserPath {
    pub fn parse(text: &str) -> Result<Self, ApiError> {
        let refuse = |why| ApiError::invalid(format!("the user path {why}"));
        if text.len() > MAX_LENGTH {
            return Err(refuse(format!("is longer than {MAX_LENGTH} bytes")));
        }
        let mut path = String::with_capacity(text.len() + 1);
        for segment in text
            .split('/')
            .map(str::trim)
            .filter(|segment| !segment.is_empty())
        {
            if matches!(segment, "." | "..") || segment.contains(char::is_control) {
                return Err(refuse(
                    "has a `.` or `..` segment, or a control character".into(),
                ));
            }
            path.push('/');
            path.push_str(segment);
        }
        Ok(Self(path))
    }

    pub fn as_str(&self) -> &str {
        if self.0.is_empty() { "/" } else { &self.0 }
    }

    /// Whether this is `subtree` or lies below it, by whole segments.
    pub fn is_within(&self, subtree: &Self) -> bool {
        self.0
            .strip_prefix(&subtree.0)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

impl fmt::Display for UserPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
