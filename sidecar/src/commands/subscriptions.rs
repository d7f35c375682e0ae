//! `cachecar subscriptions`.

use std::fs::File;
use std::path::PathBuf;

use anyhow::Context;

#[derive(clap::Subcommand)]
pub enum Subscriptions {
    /// Publish each account of a standby snapshot into a root.
    Restore {
        /// A tar file from `GET /admin/subscriptions/snapshot`.
        snapshot: PathBuf,
        #[arg(long, value_name = "DIR")]
        root: PathBuf,
    },
}

impl Subscriptions {
    pub fn run(self) -> anyhow::Result<()> {
        let Self::Restore { snapshot, root } = self;
        let file = File::open(&snapshot).with_context(|| snapshot.display().to_string())?;
        for account in cachecar_subscriptions::restore(file, &root)? {
            println!("restored {account}");
        }
        Ok(())
    }
}
