//! What release 0.1.0 left in Redis must go on opening whole.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use cachecar_core::Key;
use cachecar_crds::Scope;
use cachecar_crds::value::Secret;
use serde::Deserialize;

use crate::envelope::Envelope;
use crate::purges::Log;
use crate::settings::Format;

#[derive(Deserialize)]
struct Fixture {
    /// Values by name, in Base64.
    redis: BTreeMap<String, String>,
    answers: Vec<Answer>,
}

/// What the app was given.
#[derive(Deserialize)]
struct Answer {
    key: Key,
    body: String,
    model: String,
    streamed: bool,
    encryption_key: Option<String>,
    is_purged: bool,
}

#[test]
fn entries_and_their_purge_log_open_whole() {
    let fixture = include_str!("../../../tests/data/released/redis.json");
    let Fixture { redis, answers } = serde_json::from_str(fixture).unwrap();
    let value = |name: &str| BASE64_STANDARD.decode(&redis[name]).unwrap();
    assert_eq!((answers.len(), redis.len()), (7, 8));
    for answer in answers {
        let format = Format {
            scope: Scope {
                installation: "local".into(),
                namespace: "default".into(),
                name: "default".into(),
            },
            encryption_key: answer.encryption_key.map(Secret::new),
            largest_entry: 1 << 20,
        };
        let envelope = Envelope::new("cachecar:", &format);
        let name = envelope.entry_name(&answer.key);
        let entry = envelope.read(&answer.key, &name, value(&name)).unwrap();
        assert_eq!(entry.body, answer.body);
        assert_eq!((&*entry.model, &*entry.provider), (&*answer.model, "main"));
        assert_eq!(
            (entry.streamed, entry.ttl),
            (answer.streamed, Duration::from_hours(1))
        );
        let tokens = entry.tokens;
        assert_eq!(
            (tokens.input, tokens.cache_read, tokens.output),
            (100, 40, 20)
        );

        let stored = value(&envelope.name_of("purges-1"));
        let log = Log::decode(&stored).unwrap();
        assert_eq!(log.encode(), stored);
        assert_eq!(log.voids(&entry), answer.is_purged);
    }
}
