use super::*;
use crate::samples::{damage, entry};

fn envelope(secret: Option<&str>) -> Envelope {
    Envelope {
        stem: "a*[b]:scope".into(),
        seal: Seal::new(secret),
        largest: 100_000,
    }
}

#[test]
fn a_damaged_value_never_opens_as_another_answer() {
    let mut random = fastrand::Rng::with_seed(1);
    for (secret, repeats) in [(None, 1), (None, 900), (Some("s"), 1), (Some("s"), 900)] {
        let (envelope, stored) = (envelope(secret), entry(1, "the answer ".repeat(repeats)));
        let value = envelope.close("name", &stored);
        let opened = |value| envelope.open("name", value).map(|entry| entry.encode());
        assert_eq!(opened(value.clone()), Some(stored.encode()));
        for _ in 0..1000 {
            // A zstd frame has a few bits that mean nothing.
            let opened = opened(damage(&value, &mut random));
            assert!(opened.is_none_or(|bytes| secret.is_none() && bytes == stored.encode()));
        }
    }
}

#[test]
fn a_sealed_value_opens_only_with_its_key_under_its_name() {
    let (sealing, stored) = (envelope(Some("s")), entry(1, "the answer"));
    let sealed = sealing.close("name", &stored);
    assert!(sealing.open("other", sealed.clone()).is_none());
    assert!(envelope(Some("t")).open("name", sealed.clone()).is_none());
    assert!(envelope(None).open("name", sealed).is_none());
    assert!(sealing.open("name", stored.encode()).is_none());
}

#[test]
fn a_small_value_that_unpacks_past_the_limit_is_refused() {
    let envelope = envelope(None);
    let value = envelope.close("name", &entry(1, vec![b' '; 200_000]));
    assert!(value.len() < 1000);
    assert!(envelope.open("name", value).is_none());
}

#[test]
fn a_prefix_is_no_pattern() {
    assert_eq!(envelope(None).entry_pattern(), r"a\*\[b\]:scope:entry:*");
}
