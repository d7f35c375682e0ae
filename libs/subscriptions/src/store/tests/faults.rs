//! Each kind of fault, at each file-system step, from each state that an account can be in.

use std::io::ErrorKind;

use super::faulty_disk::{Fate, FaultyDisk};
use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Once(Fate),
    /// The disk is full from this step on.
    Full,
    /// The process is gone, so no later step happens and nothing is rolled back.
    Crash,
}

const FAULTS: [Fault; 5] = [
    Fault::Once(Fate::Fails(ErrorKind::PermissionDenied)),
    Fault::Once(Fate::SucceedsButReportsFailure),
    Fault::Once(Fate::IsCorrupted),
    Fault::Full,
    Fault::Crash,
];

const STATES: [fn(&Fixture); 4] = [
    |_| {},
    |store| store.write_legacy("old"),
    |store| drop([store.publish("older"), store.publish("old")]),
    // Files that a crash left behind, and that must never be served.
    |store| {
        store.publish("old");
        store.write_legacy("stale");
    },
];

impl Fault {
    fn at(self, step: usize) -> Arc<FaultyDisk> {
        FaultyDisk::new(move |now| match self {
            Self::Once(fate) if now == step => fate,
            Self::Full if now >= step => Fate::DiskIsFull,
            Self::Crash if now >= step => Fate::Fails(ErrorKind::Interrupted),
            _ => Fate::Succeeds,
        })
    }
}

/// Calls `trial` with a fresh store and a faulty view of it, until the fault lies past the last step.
fn at_every_step(trial: impl Fn(&Fixture, &Folder, Fault)) {
    for (state, prepare) in STATES.into_iter().enumerate() {
        for fault in FAULTS {
            for step in 0.. {
                println!("state {state}, {fault:?} at step {step}");
                let (store, disk) = (Fixture::new(), fault.at(step));
                prepare(&store);
                trial(&store, &Fixture::open(&store.root, disk.clone()), fault);
                if disk.steps().len() <= step {
                    assert!(step > 10, "the steps did not go through the faulty disk");
                    break;
                }
            }
        }
    }
}

/// Whatever was left, the next refresh works and cleans up.
fn assert_recovers(store: &Fixture) {
    if store.folder.epoch().unwrap().is_none() {
        store.folder.invalidate(SOURCE).unwrap();
    }
    store.publish("next");
    assert_eq!(store.served().as_deref(), Some("next"));
    store.publish("last");
    store.assert_tidy(2);
}

#[test]
fn a_publish_happens_whole_or_leaves_the_previous_version() {
    for text in ["new", "old"] {
        at_every_step(|store, faulty, fault| {
            let (before, generations) = (store.served(), store.names(GENERATIONS));
            match refresh(faulty, &content(text)) {
                Ok(_) => assert_eq!(store.served().as_deref(), Some(text)),
                Err(_) => {
                    assert_eq!(store.served(), before);
                    if fault != Fault::Crash {
                        assert_eq!(store.names(GENERATIONS), generations);
                        assert!(store.names("").iter().all(|name| !name.ends_with("draft")));
                    }
                }
            }
            assert_recovers(store);
        });
    }
}

#[test]
fn an_invalidation_happens_for_good_or_not_at_all() {
    at_every_step(|store, faulty, fault| {
        let (before, late) = (store.served(), store.begin(SOURCE));
        let result = faulty.invalidate(SOURCE);
        assert!(result.is_ok() || fault != Fault::Full, "it needs no space");
        if result.is_ok() {
            assert_eq!(store.served(), None);
            assert!(
                store
                    .names("")
                    .iter()
                    .all(|it| it == EPOCH || it.starts_with(PROGRESS))
            );
        }
        if result.is_ok() || store.served() != before {
            let published = store
                .folder
                .publish(&late, &content("late"), 2, None, || true);
            assert!(!matches!(published, Ok(Ok(_))));
            assert_eq!(store.served(), None);
        }
        assert_recovers(store);
    });
}

#[test]
fn everything_is_synced_and_read_back_before_the_pointer_moves() {
    let (store, disk) = (Fixture::new(), FaultyDisk::sound());
    let name = refresh(&Fixture::open(&store.root, disk.clone()), &content("new"));
    let name = name.unwrap().generation;
    let file = |name| format!("open {name}, write, sync, read {name}");
    let [v2ray, clash, draft] = ["v2ray.txt", "clash.yaml", "current.draft"].map(file);
    let expected = format!(
        "create {name}, {v2ray}, {clash}, sync {name}, sync generations, {draft}, rename current, sync alice"
    );
    let steps = disk.steps().join(", ");
    assert!(steps.contains(&expected), "{steps}");
}

#[test]
fn a_reader_gets_a_whole_version_whichever_step_writers_get_in_before() {
    for (prepare, step) in STATES[1..]
        .iter()
        .flat_map(|it| (0..5).map(move |step| (it, step)))
    {
        let store = Fixture::new();
        prepare(&store);
        let writer = Fixture::open(&store.root, FaultyDisk::sound());
        let disk = FaultyDisk::new(move |now| {
            for text in ["new", "newer"].into_iter().filter(|_| now == step) {
                refresh(&writer, &content(text)).unwrap();
            }
            Fate::Succeeds
        });
        let loaded = Fixture::open(&store.root, disk).load(None).unwrap();
        assert!([content("old"), content("newer")].contains(&loaded.content));
    }
}

#[test]
fn a_reader_starts_again_after_a_stale_handle() {
    let store = Fixture::new();
    store.publish("one");
    for step in 0..4 {
        let disk = Fault::Once(Fate::Fails(ErrorKind::StaleNetworkFileHandle)).at(step);
        let loaded = Fixture::open(&store.root, disk).load(None);
        assert_eq!(loaded.unwrap().content, content("one"));
    }
}
