//! Writes the tables that turn token ids into text. A tokenizer would build them on the heap, with
//! much else that only encoding needs; as part of the binary they cost nothing until they are read.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

/// One past the last special token.
const IDS: u32 = 100_277;

fn main() -> Result<(), Box<dyn Error>> {
    let tokenizer = tiktoken_rs::cl100k_base()?;
    let mut bytes = Vec::new();
    let mut bounds = 0_u32.to_le_bytes().to_vec();
    for id in 0..IDS {
        // A few ids stand for nothing, and so get no bytes.
        bytes.extend(tokenizer.decode_bytes(&[id]).unwrap_or_default());
        bounds.extend(u32::try_from(bytes.len())?.to_le_bytes());
    }
    let folder = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(folder.join("cl100k.bytes"), bytes)?;
    fs::write(folder.join("cl100k.bounds"), bounds)?;
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
