//! Misses that another pod had already paid for. With no Redis, only their samples can tell.

use serde::{Deserialize, Serialize};

use crate::advice::{Advice, Kind, Tally};
use crate::repeats::{is_sampled, weight};

/// The last miss of each key in one pod's sample.
#[derive(Serialize, Deserialize)]
pub struct Sample {
    /// Tells when one pod has been asked twice.
    pub(crate) pod: u32,
    pub(crate) level: u8,
    pub(crate) keys: Vec<Bought>,
}

/// Times are in seconds.
#[derive(Serialize, Deserialize)]
pub(crate) struct Bought {
    pub id: u64,
    pub at: f64,
    pub ttl: f64,
    pub cost: Option<f64>,
}

pub fn advise(mut samples: Vec<Sample>) -> Option<Advice> {
    samples.sort_by_key(|it| it.pod);
    samples.dedup_by_key(|it| it.pod);
    let (pods, level) = (samples.len(), samples.iter().map(|it| it.level).max()?);
    let mut misses = Vec::from_iter(samples.into_iter().flat_map(|it| it.keys));
    misses.retain(|it| is_sampled(it.id, level));
    misses.sort_by(|a, b| a.id.cmp(&b.id).then(a.at.total_cmp(&b.at)));

    let (mut tally, mut shared) = (Tally::default(), None::<&Bought>);
    for miss in &misses {
        match shared.filter(|it| it.id == miss.id && miss.at < it.at + it.ttl) {
            Some(_) => tally += Tally::case(weight(level), miss.cost),
            None => shared = Some(miss),
        }
    }
    let all = (misses.len() as f64 * weight(level)) as u64;
    let finding =
        |share: &str| format!("{share} of the misses of these {pods} pods repeat another pod's.");
    let change = "Add Redis, so that they share their answers.".into();
    let spec = "exact: {redis: {url: 'redis://HOST:6379'}}".into();
    tally.advise(all, Kind::Redis, finding, change, Some(spec))
}
