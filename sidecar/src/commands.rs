//! The command line.

mod admin_client;
mod advise;
mod check;
mod explain;
mod import;
mod purge;
mod serve;
mod subscriptions;

/// A caching gateway for LLM APIs.
#[derive(clap::Parser)]
#[command(name = "cachecar", version)]
pub enum Command {
    /// Run the gateway. With no file it fronts OpenAI and Anthropic with the caller's own key.
    Serve(serve::Serve),
    /// Check manifests, and print their fingerprints.
    Check(check::Check),
    /// Ask a running gateway what it would do with a request, or what separates two.
    Explain(explain::Explain),
    /// Ask a running gateway what is costing it hits, and what to change.
    Advise(advise::Advise),
    /// Remove cached answers through a running gateway.
    Purge(purge::Purge),
    /// Turn another gateway's config into manifests.
    #[command(subcommand)]
    Import(import::Import),
    /// Work on a folder of subscriptions.
    #[command(subcommand)]
    Subscriptions(subscriptions::Subscriptions),
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Serve(command) => command.run(),
            Self::Check(command) => command.run(),
            Self::Explain(command) => command.run(),
            Self::Advise(command) => command.run(),
            Self::Purge(command) => command.run(),
            Self::Import(command) => command.run(),
            Self::Subscriptions(command) => command.run(),
        }
    }
}
