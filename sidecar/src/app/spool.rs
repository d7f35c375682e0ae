//! Collects a body piece by piece, in no more memory than has come.
//!
//! A large body gets pages of its own, which go back to the system with it. The heap would keep
//! them, and uploads that are refused half way would grow it to several times the budget.

use std::io;

use bytes::Bytes;
use memmap2::{MmapMut, MmapOptions};

/// Up to this size, the heap's warm memory is quicker than fresh pages.
const SMALL: usize = 1 << 20;

pub struct Spool {
    small: Vec<u8>,
    large: Option<MmapMut>,
    len: usize,
    most: usize,
}

impl Spool {
    /// The caller sees to it that no more than `most` bytes are pushed.
    pub fn new(most: usize) -> Self {
        Self {
            small: Vec::new(),
            large: None,
            len: 0,
            most,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn push(&mut self, piece: &[u8]) -> io::Result<()> {
        let end = self.len + piece.len();
        if end > SMALL && self.large.is_none() {
            let mut pages = (MmapOptions::new().len(self.most).no_reserve_swap()).map_anon()?;
            pages[..self.len].copy_from_slice(&std::mem::take(&mut self.small));
            self.large = Some(pages);
        }
        match &mut self.large {
            Some(pages) => pages[self.len..end].copy_from_slice(piece),
            None => self.small.extend_from_slice(piece),
        }
        self.len = end;
        Ok(())
    }

    pub fn into_bytes(self) -> Bytes {
        match self.large {
            Some(pages) => Bytes::from_owner(pages).slice(..self.len),
            None => self.small.into(),
        }
    }
}
