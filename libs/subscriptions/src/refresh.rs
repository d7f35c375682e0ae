//! One refresh: take a ticket, fetch and filter with no lock held, then publish.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

use crate::account::Feed;
use crate::fault::Fault;
use crate::fetch::{FILE_NAME, Fetched};
use crate::nodes::{self, BadBody, Prepared};
use crate::pair::{Format, Pair};
use crate::settings::Settings;
use crate::store::{Content, Discarded, Progress, Ticket};

#[derive(Debug, Serialize)]
pub struct Refreshed {
    id: String,
    result: &'static str,
    generation: String,
    nodes: Pair<usize>,
    removed: Pair<usize>,
}

impl Settings {
    /// `None` if, once the lock is held, no refresh is due.
    pub async fn refresh(
        &self,
        feed: &Arc<Feed>,
        is_due: impl FnOnce(Option<&Progress>) -> bool + Send + 'static,
    ) -> Result<Option<Refreshed>, Fault> {
        let (volume, own) = (self.volume()?, feed.clone());
        let begun = volume.write(&feed.id, move |folder| {
            let is_due = |it: Option<&_>| !own.retired.is_cancelled() && is_due(it);
            folder.begin(&own.source.digest, is_due)
        });
        let (ticket, result) = match begun.await {
            Ok(None) => return Ok(None),
            Ok(Some(ticket)) => (Some(ticket.clone()), self.complete(feed, ticket).await),
            Err(error) => (None, Err(error.into())),
        };
        let label = match &result {
            Ok(Refreshed {
                result, generation, ..
            }) => {
                tracing::info!(
                    account = feed.id,
                    result,
                    generation,
                    "subscription refreshed"
                );
                let mut status = feed.status.lock();
                (status.refreshed, status.unrecorded) = (Some(Timestamp::now()), None);
                result
            }
            Err(Fault::Discarded(cause)) => {
                tracing::info!(account = feed.id, %cause, "subscription refresh discarded");
                "discarded"
            }
            Err(fault) => {
                self.report(feed, ticket, fault.to_string()).await;
                "failed"
            }
        };
        self.work.metrics.count_refresh(label);
        result.map(Some)
    }

    async fn complete(&self, feed: &Arc<Feed>, ticket: Ticket) -> Result<Refreshed, Fault> {
        let _turn = self.work.fetches.acquire().await;
        let fetched = feed
            .retired
            .run_until_cancelled(self.fetch_both(feed))
            .await;
        let fetched = fetched.ok_or(Discarded::SourceChanged)??;

        let own = feed.clone();
        let job = move || prepare(fetched, &own);
        let (content, nodes, removed) = self.work.parser.run(job).await?;

        let (own, keep) = (feed.clone(), self.keep);
        let published = self.volume()?.write(&feed.id, move |folder| {
            folder.publish(&ticket, &content, keep, None, || {
                !own.retired.is_cancelled()
            })
        });
        let published = published.await??;
        Ok(Refreshed {
            id: feed.id.clone(),
            result: if published.is_new {
                "published"
            } else {
                "unchanged"
            },
            generation: published.generation,
            nodes,
            removed,
        })
    }

    /// Side by side, so that both come from the same moment at the provider as nearly as can be.
    async fn fetch_both(&self, feed: &Feed) -> Result<Pair<Fetched>, Fault> {
        let fetch = async |format| {
            let fetched = self.fetcher.fetch(&feed.source.urls[format], format).await;
            fetched.map_err(|error| Fault::Fetch(format, error))
        };
        let (v2ray, clash) = tokio::try_join!(fetch(Format::V2ray), fetch(Format::Clash))?;
        Ok(Pair { v2ray, clash })
    }

    /// Tells the fleet of a failure or, if the volume won't take it, this pod's listing.
    async fn report(&self, feed: &Feed, ticket: Option<Ticket>, error: String) {
        tracing::warn!(account = feed.id, error, "subscription refresh failed");
        if let (Some(ticket), Ok(volume)) = (ticket, self.volume()) {
            let error = error.clone();
            let recorded = volume.write(&feed.id, move |folder| folder.fail(&ticket, error));
            if recorded.await.is_ok() {
                feed.status.lock().unrecorded = None;
                return;
            }
        }
        feed.status.lock().unrecorded = Some((Timestamp::now(), error));
    }
}

/// The content to publish, and how many nodes were kept and removed.
fn prepare(
    fetched: Pair<Fetched>,
    feed: &Feed,
) -> Result<(Content, Pair<usize>, Pair<usize>), Fault> {
    let prepared: Pair<Prepared> = Pair::try_new(|format| {
        nodes::prepare(format, &fetched[format].body, &feed.filter)
            .map_err(|cause| Fault::Refused(format, cause))
    })?;
    if let Some(format) = nodes::find_cut(&fetched.v2ray.body, &fetched.clash.body) {
        return Err(Fault::Refused(format, BadBody::Cut));
    }
    // Some panels tell only Clash clients the quota. A file name suits only its own format.
    let headers = Pair::new(|format| {
        let mut headers = fetched[format.other()].headers.clone();
        headers.remove(FILE_NAME);
        headers.extend(fetched[format].headers.clone());
        headers
    });
    let kept = Pair::new(|format| prepared[format].kept);
    let removed = Pair::new(|format| prepared[format].removed);
    let files = Pair {
        v2ray: prepared.v2ray.text.into_bytes(),
        clash: prepared.clash.text.into_bytes(),
    };
    Ok((Content { files, headers }, kept, removed))
}
