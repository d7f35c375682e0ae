//! `cachecar import`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;

#[derive(clap::Subcommand)]
pub enum Import {
    /// Print manifests for a GoModel config, and list on standard error what is left behind.
    Gomodel {
        /// GoModel's config.yaml.
        file: PathBuf,
    },
}

impl Import {
    pub fn run(self) -> anyhow::Result<()> {
        let Self::Gomodel { file } = self;
        let name = || file.display().to_string();
        let yaml = std::fs::read(&file).with_context(name)?;
        let imported = crate::import::gomodel(&yaml).with_context(name)?;
        std::io::stdout().write_all(imported.manifests.as_bytes())?;
        if !imported.left_behind.is_empty() {
            eprintln!("Left behind or changed:");
        }
        for note in imported.left_behind {
            eprintln!("- {note}");
        }
        Ok(())
    }
}
