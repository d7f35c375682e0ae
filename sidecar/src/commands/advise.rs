//! `cachecar advise`.

use cachecar_advice::Findings;

use super::admin_client::AdminClient;
use crate::admin::advice::Comparison;

#[derive(clap::Args)]
pub struct Advise {
    /// The ops listeners of other pods with the same config, to see whether Redis would pay.
    #[arg(long, value_name = "URL", num_args = 1..)]
    peer: Vec<url::Url>,
    #[command(flatten)]
    gateway: AdminClient,
}

impl Advise {
    pub fn run(self) -> anyhow::Result<()> {
        let sample = |url| self.gateway.at(url).get("/admin/cache/sample");
        let peers = self.peer.iter().map(sample).collect::<Result<_, _>>()?;
        let findings: Findings =
            (self.gateway).post("/admin/cache/advice", &Comparison { peers })?;
        let Findings { since, misses, .. } = findings;
        println!("{misses} misses since the config was loaded at {since:.0}.");
        if findings.advice.is_empty() {
            println!("Nothing in them stands out.");
        }
        let currency = findings.currency.map(|it| format!(" {it}"));
        for advice in findings.advice {
            println!("\n{}", advice.finding);
            let money = advice.saving.map_or("no price".into(), |amount| {
                let digits = if amount < 0.1 { 4 } else { 2 };
                format!(
                    "{amount:.digits$}{}",
                    currency.as_deref().unwrap_or_default()
                )
            });
            println!("  saving   {money}, on about {} misses", advice.misses);
            println!("  change   {}", advice.change);
            if let Some(spec) = advice.spec {
                println!("  spec     {spec}");
            }
        }
        Ok(())
    }
}
