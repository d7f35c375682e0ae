//! A work queue. A key is queued once however often it is added, and never runs twice at a time.
//!
//! kube's `Controller` reconciles only objects that exist, and a deleted CacheConfig still has
//! pods to serve.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    /// Until something adds the key again.
    Done,
    After(Duration),
    /// After a pause that doubles with each failure in a row.
    Retry,
}

pub struct Queue<K> {
    waiting: Mutex<Waiting<K>>,
    added: Notify,
}

struct Waiting<K> {
    by_key: BTreeMap<K, Instant>,
    by_time: BTreeSet<(Instant, K)>,
}

impl<K> Default for Queue<K> {
    fn default() -> Self {
        Self {
            waiting: Mutex::new(Waiting {
                by_key: BTreeMap::new(),
                by_time: BTreeSet::new(),
            }),
            added: Notify::new(),
        }
    }
}

impl<K: Clone + Ord> Queue<K> {
    pub fn add(&self, key: K) {
        self.add_after(key, Duration::ZERO);
    }

    /// A key that is already due sooner keeps its place.
    pub fn add_after(&self, key: K, delay: Duration) {
        let due = Instant::now() + delay;
        let mut waiting = self.waiting.lock();
        match waiting.by_key.get(&key).copied() {
            Some(sooner) if sooner <= due => return,
            Some(later) => drop(waiting.by_time.remove(&(later, key.clone()))),
            None => {}
        }
        waiting.by_key.insert(key.clone(), due);
        waiting.by_time.insert((due, key));
        self.added.notify_one();
    }

    pub async fn run<F: Future<Output = Next>>(&self, at_once: usize, work: impl Fn(K) -> F) {
        let mut running = FuturesUnordered::new();
        let mut busy = BTreeSet::new();
        let mut pauses = BTreeMap::new();
        loop {
            let first = self.first(&busy).filter(|_| busy.len() < at_once);
            tokio::select! {
                Some(key) = self.take_when_due(first) => {
                    busy.insert(key.clone());
                    running.push(work(key.clone()).map(|next| (key, next)));
                }
                Some((key, next)) = running.next() => {
                    busy.remove(&key);
                    let last_pause: Option<Duration> = pauses.remove(&key);
                    match next {
                        Next::Done => {}
                        Next::After(delay) => self.add_after(key, delay),
                        Next::Retry => {
                            let pause = last_pause.map_or(FIRST_RETRY, |it| LONGEST_RETRY.min(2 * it));
                            pauses.insert(key.clone(), pause);
                            self.add_after(key, pause);
                        }
                    }
                }
                () = self.added.notified() => {}
            }
        }
    }

    fn first(&self, busy: &BTreeSet<K>) -> Option<(Instant, K)> {
        let waiting = self.waiting.lock();
        let mut entries = waiting.by_time.iter();
        entries.find(|(_, key)| !busy.contains(key)).cloned()
    }

    async fn take_when_due(&self, entry: Option<(Instant, K)>) -> Option<K> {
        let (due, key) = entry?;
        if due > Instant::now() {
            sleep_until(due).await;
        }
        let mut waiting = self.waiting.lock();
        let due = waiting.by_key.remove(&key)?;
        waiting.by_time.remove(&(due, key.clone()));
        Some(key)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{sleep, timeout};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// When each key started, in milliseconds, over a minute in which each run takes a second.
    async fn starts(
        queue: &Queue<char>,
        at_once: usize,
        next: impl Fn(usize) -> Next,
    ) -> Vec<(char, u128)> {
        let (start, seen) = (Instant::now(), Mutex::new(Vec::new()));
        let work = |key| {
            seen.lock().push((key, start.elapsed().as_millis()));
            let next = next(seen.lock().len());
            sleep(SECOND).map(move |()| next)
        };
        timeout(60 * SECOND, queue.run(at_once, work))
            .await
            .unwrap_err();
        seen.into_inner()
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_added_many_times_runs_once_at_its_earliest_time() {
        let queue = Queue::default();
        for seconds in [9, 3, 5] {
            queue.add_after('a', seconds * SECOND);
        }
        assert_eq!(starts(&queue, 4, |_| Next::Done).await, [('a', 3000)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_added_while_it_runs_waits_for_that_run() {
        let queue = Queue::default();
        queue.add('a');
        let again = |run| {
            if run == 1 {
                queue.add('a');
            }
            Next::Done
        };
        assert_eq!(starts(&queue, 4, again).await, [('a', 0), ('a', 1000)]);
    }

    #[tokio::test(start_paused = true)]
    async fn only_so_many_keys_run_at_once() {
        let queue = Queue::default();
        "abc".chars().for_each(|key| queue.add(key));
        let expected = [('a', 0), ('b', 0), ('c', 1000)];
        assert_eq!(starts(&queue, 2, |_| Next::Done).await, expected);
    }

    #[tokio::test(start_paused = true)]
    async fn the_pause_after_a_failure_doubles() {
        let queue = Queue::default();
        queue.add('a');
        let fail_twice = |run| if run < 3 { Next::Retry } else { Next::Done };
        let expected = [('a', 0), ('a', 1200), ('a', 2600)];
        assert_eq!(starts(&queue, 1, fail_twice).await, expected);
    }
}
