//! The two files of an account, which only ever exist together.

use std::ops::Index;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    V2ray,
    Clash,
}

impl Format {
    pub const BOTH: [Self; 2] = [Self::V2ray, Self::Clash];

    pub fn name(self) -> &'static str {
        match self {
            Self::V2ray => "v2ray",
            Self::Clash => "clash",
        }
    }

    pub fn file(self) -> &'static str {
        match self {
            Self::V2ray => "v2ray.txt",
            Self::Clash => "clash.yaml",
        }
    }

    pub fn other(self) -> Self {
        match self {
            Self::V2ray => Self::Clash,
            Self::Clash => Self::V2ray,
        }
    }
}

/// One value for each format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Pair<T> {
    pub v2ray: T,
    pub clash: T,
}

impl<T> Pair<T> {
    pub fn new(mut make: impl FnMut(Format) -> T) -> Self {
        Self {
            v2ray: make(Format::V2ray),
            clash: make(Format::Clash),
        }
    }

    pub fn try_new<E>(mut make: impl FnMut(Format) -> Result<T, E>) -> Result<Self, E> {
        Ok(Self {
            v2ray: make(Format::V2ray)?,
            clash: make(Format::Clash)?,
        })
    }

    pub fn take(self, format: Format) -> T {
        match format {
            Format::V2ray => self.v2ray,
            Format::Clash => self.clash,
        }
    }
}

impl<T> Index<Format> for Pair<T> {
    type Output = T;

    fn index(&self, format: Format) -> &T {
        match format {
            Format::V2ray => &self.v2ray,
            Format::Clash => &self.clash,
        }
    }
}
