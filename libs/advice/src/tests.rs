//! Estimates on more traffic, and over more time, than a black-box test can send.

use cachecar_core::{KeyHasher, Purpose};
use cachecar_wire::chat;

use super::*;

const HOUR: Duration = Duration::from_hours(1);

fn adviser() -> Adviser {
    Adviser::new(Setup {
        ignored: Vec::new(),
        ttl: HOUR,
        max_memory: 1 << 20,
        has_redis: false,
        has_disk: false,
        currency: None,
    })
}

/// A miss that costs 1, and is stored. `more` is members of the body.
fn miss(adviser: &Adviser, second: u64, question: u32, more: &str) {
    let body = format!(r#"{{{more}"model":"m","messages":[{{"content":"{question}"}}]}}"#);
    let lookup = Lookup {
        context: Key([0; 32]),
        key: KeyHasher::default().part(&body).finish(),
        ttl: HOUR,
        purge_epoch: 0,
    };
    let request = Request::parse(chat::ENDPOINT, body).unwrap();
    let record = Record {
        started: SystemTime::UNIX_EPOCH + Duration::from_secs(second),
        ..Record::begin(Purpose::App, "", "")
    };
    if let Some(watch) = adviser.missed(&request, lookup) {
        adviser.answered(*watch, &record, Some(1000), &|_| Some(1.0));
    }
}

fn only(findings: Findings, kind: Kind) -> Advice {
    let [advice] = <[_; 1]>::try_from(findings.advice).unwrap();
    assert_eq!(advice.kind, kind);
    assert!((advice.saving.unwrap() - advice.misses as f64).abs() < 1.0);
    advice
}

#[test]
fn a_thin_sample_finds_the_share_of_a_few_hot_prompts() {
    let (adviser, mut random) = (adviser(), fastrand::Rng::with_seed(1));
    for number in 100..30_000 {
        let is_hot = random.u8(..100) < 62;
        let question = if is_hot { random.u32(..5) } else { number };
        let id = format!(r#""metadata":{{"team":"a","request_id":"{number}"}},"#);
        miss(&adviser, u64::from(number / 100), question, &id);
    }
    let advice = only(adviser.advise(Vec::new()), Kind::Fields);
    assert!((advice.share - 0.62).abs() < 0.08, "{advice:?}");
    assert!(adviser.sample().keys.len() < 1536);
}

#[test]
fn the_ttl_advised_is_the_shortest_that_gains_nearly_all() {
    let adviser = adviser();
    // Each question comes once, and again three hours later.
    for question in (0..5000).chain(0..2500).enumerate() {
        let second = if question.0 < 5000 { 0 } else { 3 * 3600 };
        miss(&adviser, second, question.1, "");
    }
    let advice = only(adviser.advise(Vec::new()), Kind::Ttl);
    assert_eq!(advice.spec.as_deref(), Some("exact: {ttl: 6h}"));
    assert!((advice.share - 1.0 / 3.0).abs() < 0.05, "{advice:?}");
}

#[test]
fn pods_that_sample_at_different_rates_are_compared_on_the_keys_of_both() {
    let (busy, quiet) = (adviser(), adviser());
    (0..8000).for_each(|question| miss(&busy, 0, question, ""));
    (7000..8000).for_each(|question| miss(&quiet, 60, question, ""));
    let advice = only(quiet.advise(vec![busy.sample()]), Kind::Redis);
    assert!((800..1200).contains(&advice.misses), "{advice:?}");
    assert!(quiet.advise(vec![quiet.sample()]).advice.is_empty());
}

#[test]
fn a_name_that_may_be_somebodys_text_is_in_no_path() {
    let adviser = adviser();
    for number in 0..20 {
        let more = format!(r#""metadata":{{"ann@example.com":{number}}},"seed":{number},"#);
        miss(&adviser, number, 0, &more);
    }
    let advice = only(adviser.advise(Vec::new()), Kind::Fields);
    assert!(advice.finding.ends_with("only in `metadata` and `seed`."));
    assert_eq!(
        advice.spec.as_deref(),
        Some(r#"ignoreFields: ["metadata"]"#)
    );
}
