//! Stands for `writers.rs` on a system that does not tell when a file is closed.

use std::io;
use std::path::PathBuf;

pub enum Writers {}

impl Writers {
    pub fn watch(_: &[PathBuf]) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn update(&mut self) -> bool {
        match *self {}
    }

    pub fn any_is_open(&self) -> bool {
        match *self {}
    }
}
