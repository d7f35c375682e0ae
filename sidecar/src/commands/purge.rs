//! `cachecar purge`.

use cachecar_core::Key;

use super::admin_client::AdminClient;
use crate::admin::purge::{Order, Reach, Receipt};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true))]
pub struct Purge {
    /// One entry, by the key that `Cache-Status` shows.
    #[arg(long, group = "what")]
    key: Option<Key>,
    /// The entries of a model, by the name that requests use or resolve to. That may not be the
    /// dated name in its answers.
    #[arg(long, group = "what")]
    model: Option<String>,
    /// Every entry of this CacheConfig.
    #[arg(long, group = "what")]
    all: bool,
    #[command(flatten)]
    gateway: AdminClient,
}

impl Purge {
    pub fn run(self) -> anyhow::Result<()> {
        let order = Order {
            key: self.key,
            model: self.model,
            all: self.all,
        };
        let receipt: Receipt = self.gateway.post("/admin/purge", &order)?;
        match receipt.reached {
            Reach::Fleet => println!("Purged in every pod that shares this Redis."),
            Reach::Pod => println!(
                "Purged in one pod only, as Redis is not set or can't be reached. Changing \
                 spec.salt flushes every pod."
            ),
        }
        Ok(())
    }
}
