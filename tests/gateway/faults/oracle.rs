//! Which answers the promise allows. It knows what the providers said, and nothing of the cache.

use std::time::{Duration, Instant};

pub const TTL: Duration = Duration::from_secs(3);

/// What a request means. Two with the same meaning may share an answer, and no others.
#[derive(Clone, Debug, PartialEq)]
pub struct Meaning {
    pub tenant: String,
    pub topic: u32,
    pub streamed: bool,
}

/// One answer, as a provider gave it.
#[derive(Clone, Debug)]
pub struct Said {
    pub request: u64,
    pub meaning: Meaning,
    pub called_at: Instant,
    pub by_backup: bool,
    pub was_cut: bool,
    /// When a client first had all of it, by which time it was stored.
    pub delivered_at: Option<Instant>,
}

/// One request, as a client sent it.
#[derive(Clone, Debug)]
pub struct Asked {
    pub request: u64,
    pub meaning: Meaning,
    pub sent_at: Instant,
    /// When the last purge that its pod had finished was begun.
    pub purged_at: Instant,
    /// The guardrails that the pod may have had between the request and the answer.
    pub rules: Vec<u64>,
}

/// The guardrail of each `rule` puts its own mark in place of this.
pub const UNCHECKED: &str = "UNCHECKED";

pub fn mark(rule: u64) -> String {
    format!("checked-by-{rule}")
}

/// The text of the answer with this serial number, in the pieces of a stream.
pub fn pieces(serial: usize, mark: &str) -> [String; 3] {
    [
        format!("{serial} "),
        format!("{mark} "),
        "lorem ipsum ".repeat(serial % 7 * 100) + "end",
    ]
}

pub fn serial_of(text: &str) -> Option<usize> {
    text.split_once(' ')?.0.parse().ok()
}

pub fn judge(asked: &Asked, said: &Said, text: &str, is_hit: bool) -> Result<(), &'static str> {
    let serial = serial_of(text).ok_or("no provider said this")?;
    let is_checked_by = |rule: &u64| text == pieces(serial, &mark(*rule)).concat();
    let is_own = said.request == asked.request;
    let is_expired = said.delivered_at.is_some_and(|at| at + TTL < asked.sent_at);
    let faults = [
        (
            !asked.rules.iter().any(is_checked_by),
            "it is damaged, or today's guardrail did not check it",
        ),
        (said.was_cut, "a broken answer looks whole"),
        (is_own == is_hit, "X-Cache is wrong"),
        (!is_own && said.by_backup, "a backup's answer was replayed"),
        (
            !is_own && said.meaning != asked.meaning,
            "it is another tenant's or another question's",
        ),
        (!is_own && is_expired, "it had expired"),
        (!is_own && said.called_at < asked.purged_at, "it was purged"),
    ];
    let fault = faults.into_iter().find(|(applies, _)| *applies);
    fault.map_or(Ok(()), |(_, fault)| Err(fault))
}

#[test]
fn the_oracle_refuses_each_breach() {
    let (start, second) = (Instant::now(), Duration::from_secs(1));
    let meaning = Meaning {
        tenant: "a".into(),
        topic: 1,
        streamed: false,
    };
    let asked = Asked {
        request: 2,
        meaning: meaning.clone(),
        sent_at: start + 2 * second,
        purged_at: start,
        rules: vec![1],
    };
    let said = Said {
        request: 1,
        meaning,
        called_at: start + second,
        by_backup: false,
        was_cut: false,
        delivered_at: Some(start + second),
    };
    let text = pieces(9, &mark(1)).concat();
    assert_eq!(judge(&asked, &said, &text, true), Ok(()));
    assert!(judge(&asked, &said, &text, false).is_err());
    assert!(judge(&asked, &said, &text[..40], true).is_err());

    let breaches: [fn(&mut Asked, &mut Said); 7] = [
        |asked, _| asked.rules = vec![2],
        |asked, _| asked.meaning.tenant = "b".into(),
        |asked, _| asked.meaning.topic = 2,
        |asked, _| asked.sent_at += TTL,
        |asked, _| asked.purged_at = asked.sent_at,
        |_, said| said.by_backup = true,
        |_, said| said.was_cut = true,
    ];
    for breach in breaches {
        let (mut asked, mut said) = (asked.clone(), said.clone());
        breach(&mut asked, &mut said);
        assert!(judge(&asked, &said, &text, true).is_err());
    }
}
