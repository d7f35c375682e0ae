//! Refreshes on an interval, once for the fleet. Every pod watches each account's progress on the
//! volume, and the first to find a refresh due, under the lock, runs it.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use crate::Subscriptions;
use crate::account::Feed;
use crate::settings::Settings;
use crate::store::{Progress, Stage};

/// How soon a pod learns what the others did, for its metrics.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_secs(15);
/// What a running refresh gets, beyond its fetch, before its pod is taken for dead.
const GRACE: Duration = Duration::from_secs(5);

pub async fn run(subscriptions: Subscriptions, feed: Arc<Feed>) {
    let mut interval = feed.interval.subscribe();
    let mut watcher = Watcher::default();
    loop {
        let Some(settings) = subscriptions.settings() else {
            return;
        };
        let timing = Timing {
            interval: *interval.borrow_and_update(),
            lease: settings.fetcher.timeout + GRACE,
        };
        let wait = step(&settings, &feed, &mut watcher, timing).await;
        let wait = wait.unwrap_or(FIRST_RETRY.min(timing.interval));
        drop(settings);
        tokio::select! {
            () = sleep(wait.min(LONGEST_SLEEP)) => {}
            _ = interval.changed() => {}
        }
    }
}

/// Refreshes if that is due. Returns how long to wait, or `None` after a failure.
async fn step(
    settings: &Settings,
    feed: &Arc<Feed>,
    watcher: &mut Watcher,
    timing: Timing,
) -> Option<Duration> {
    let _turn = settings.work.scheduled.acquire().await;
    let read = settings.volume().ok()?.read(&feed.id, |it| it.progress());
    // If the progress can't be read, trying to refresh is what reports why.
    let seen = read.await.ok()?.unwrap_or_default();
    feed.saw(seen.as_ref());
    let wait = watcher.wait(seen.as_ref(), &feed.source.digest, timing, Timestamp::now());
    if !wait.is_zero() {
        return Some(wait);
    }
    let no_pod_was_quicker = move |latest: Option<&Progress>| latest == seen.as_ref();
    settings.refresh(feed, no_pod_was_quicker).await.ok()?;
    Some(Duration::ZERO)
}

#[derive(Clone, Copy)]
struct Timing {
    interval: Duration,
    lease: Duration,
}

/// What one pod remembers of an account's progress.
#[derive(Default)]
struct Watcher {
    /// The last step that it saw, and when by its own clock.
    last: Option<(u64, Stage, Instant)>,
    /// Whether the fleet has ever used this pod's source.
    was_in_use: bool,
}

impl Watcher {
    /// How long until a refresh is due.
    fn wait(
        &mut self,
        progress: Option<&Progress>,
        source: &str,
        timing: Timing,
        now: Timestamp,
    ) -> Duration {
        let Some(progress) = progress else {
            return Duration::ZERO;
        };
        let Timing { interval, lease } = timing;
        self.was_in_use |= progress.source == source;
        let pause = match progress.stage {
            Stage::Running if progress.source.is_empty() => lease,
            _ if progress.source.is_empty() || !self.was_in_use => Duration::ZERO,
            // The fleet has moved on from this pod's config. Refreshing would bring back the old
            // source, so it waits until the others have plainly gone.
            _ if progress.source != source => 2 * interval + lease,
            Stage::Running => lease.min(interval),
            Stage::Succeeded | Stage::Invalidated => interval,
            Stage::Failed => {
                let doublings = progress.failures.saturating_sub(1).min(16);
                (FIRST_RETRY * (1 << doublings)).min(interval)
            }
        };
        let step = (progress.ticket, progress.stage);
        self.last.take_if(|last| (last.0, last.1) != step);
        let (.., first_seen) = self.last.get_or_insert((step.0, step.1, Instant::now()));
        // The pod that wrote the time may have a clock that is ahead.
        let by_clocks = now
            .duration_since(progress.at)
            .try_into()
            .unwrap_or_default();
        pause.saturating_sub(first_seen.elapsed().max(by_clocks))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMING: Timing = Timing {
        interval: Duration::from_secs(3600),
        lease: Duration::from_secs(35),
    };

    fn progress(source: &str, stage: Stage, failures: u32) -> Progress {
        Progress {
            source: source.into(),
            stage,
            failures,
            at: Timestamp::from_second(1000).unwrap(),
            ..Progress::default()
        }
    }

    fn wait(watcher: &mut Watcher, progress: &Progress, now: i64) -> u64 {
        let now = Timestamp::from_second(now).unwrap();
        watcher.wait(Some(progress), "own", TIMING, now).as_secs()
    }

    #[tokio::test(start_paused = true)]
    async fn each_stage_has_its_pause() {
        for (stage, failures, expected) in [
            (Stage::Succeeded, 0, 3590),
            (Stage::Invalidated, 0, 3590),
            (Stage::Running, 0, 25),
            (Stage::Failed, 1, 5),
            (Stage::Failed, 3, 50),
            (Stage::Failed, u32::MAX, 3590),
        ] {
            let progress = progress("own", stage, failures);
            assert_eq!(wait(&mut Watcher::default(), &progress, 1010), expected);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_new_source_is_due_at_once_but_an_old_one_does_not_come_back() {
        let mut watcher = Watcher::default();
        let [own, other] = ["own", "other"].map(|it| progress(it, Stage::Succeeded, 0));
        assert_eq!(wait(&mut watcher, &other, 1000), 0);
        assert_eq!(wait(&mut watcher, &own, 1000), 3600);
        assert_eq!(wait(&mut watcher, &other, 1000), 7235);
    }

    #[tokio::test(start_paused = true)]
    async fn a_time_in_the_future_delays_a_refresh_by_one_interval_at_most() {
        let (mut watcher, ahead) = (Watcher::default(), progress("own", Stage::Succeeded, 0));
        assert_eq!(wait(&mut watcher, &ahead, -100_000), 3600);
        tokio::time::advance(TIMING.interval).await;
        assert_eq!(wait(&mut watcher, &ahead, -96_400), 0);
    }
}
