//! The store's rules, on a real folder. `faults` fails each step, and `damage` spoils each file.

mod damage;
mod faults;
mod faulty_disk;

use std::fs;

use tempfile::TempDir;

use super::publish::Published;
use super::*;
use crate::pair::Format;

const SOURCE: &str = "source";

struct Fixture {
    root: TempDir,
    folder: Folder,
}

fn content(text: &str) -> Content {
    Content {
        files: Pair::new(|format| format!("{} {text}", format.name()).into_bytes()),
        headers: Pair::default(),
    }
}

fn refresh(folder: &Folder, content: &Content) -> Result<Published, StoreError> {
    let ticket = folder.begin(SOURCE, |_| true)?.unwrap();
    Ok(folder.publish(&ticket, content, 2, None, || true)?.unwrap())
}

impl Fixture {
    fn new() -> Self {
        let root = TempDir::new().unwrap();
        let folder = Self::open(&root, faulty_disk::FaultyDisk::sound());
        Self { root, folder }
    }

    fn open(root: &TempDir, disk: Arc<dyn Disk>) -> Folder {
        let folder = Folder::new(root.path(), "alice", Duration::from_secs(60)).unwrap();
        Folder { disk, ..folder }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path.join(name)
    }

    fn begin(&self, source: &str) -> Ticket {
        self.folder.begin(source, |_| true).unwrap().unwrap()
    }

    fn finish(&self, ticket: &Ticket, text: &str) -> Result<Published, Discarded> {
        let published = self
            .folder
            .publish(ticket, &content(text), 2, None, || true);
        published.unwrap()
    }

    /// Returns the generation's name.
    fn publish(&self, text: &str) -> String {
        refresh(&self.folder, &content(text)).unwrap().generation
    }

    fn write_legacy(&self, text: &str) {
        fs::create_dir_all(&self.folder.path).unwrap();
        for format in Format::BOTH {
            fs::write(self.path(format.file()), &content(text).files[format]).unwrap();
        }
    }

    /// The text that both files were made from. Panics on a torn pair.
    fn served(&self) -> Option<String> {
        let files = self.folder.load(None).ok()?.content.files;
        let text = String::from_utf8(files.v2ray["v2ray ".len()..].to_vec()).unwrap();
        assert_eq!(files, content(&text).files);
        Some(text)
    }

    fn names(&self, folder: &str) -> Vec<String> {
        let mut names = self.folder.list(&self.path(folder)).unwrap();
        names.sort();
        names
    }

    /// Checks that there is nothing but the kept generations and the three small files.
    fn assert_tidy(&self, generations: usize) {
        assert_eq!(self.names(""), [POINTER, EPOCH, GENERATIONS, PROGRESS]);
        assert_eq!(self.names(GENERATIONS).len(), generations);
        for name in self.names(GENERATIONS) {
            let files = self.names(&format!("{GENERATIONS}/{name}"));
            assert_eq!(files, ["clash.yaml", "v2ray.txt"]);
        }
    }
}

#[test]
fn the_newest_two_generations_are_kept_and_can_be_pinned() {
    let store = Fixture::new();
    let names = ["one", "two", "three"].map(|text| store.publish(text));
    assert_eq!(store.names(GENERATIONS), names[1..]);
    let pinned = |index: usize| store.folder.load(Some(&names[index]));
    assert!(matches!(pinned(0), Err(NoVersion::NotKept)));
    assert_eq!(pinned(1).unwrap().content, content("two"));
    assert_eq!(pinned(2).unwrap().content, content("three"));
}

#[test]
fn names_stay_in_order_after_a_pod_whose_clock_is_ahead_even_across_an_invalidation() {
    let store = Fixture::new();
    let (ahead, ticket) = ("9000000000000-000000", store.begin(SOURCE));
    let published = store
        .folder
        .publish(&ticket, &content("one"), 2, Some(ahead), || true);
    assert_eq!(published.unwrap().unwrap().generation, ahead);
    assert_eq!(store.publish("two"), "9000000000000-000001");
    store.folder.invalidate(SOURCE).unwrap();
    assert_eq!(store.publish("three"), "9000000000000-000002");
}

#[test]
fn a_legacy_pair_counts_only_whole_and_until_the_first_publish() {
    let store = Fixture::new();
    store.write_legacy("old");
    assert_eq!(store.served().as_deref(), Some("old"));
    fs::remove_file(store.path("clash.yaml")).unwrap();
    assert_eq!(store.served(), None);
    store.write_legacy("old");
    store.publish("new");
    store.assert_tidy(1);
}

#[test]
fn a_refresh_that_began_before_an_invalidation_leaves_nothing() {
    let store = Fixture::new();
    store.write_legacy("old");
    let late = store.begin(SOURCE);
    assert_eq!(store.folder.invalidate(SOURCE).unwrap(), 1);
    assert_eq!(store.finish(&late, "late"), Err(Discarded::Invalidated));
    assert_eq!(store.names(""), [EPOCH, PROGRESS]);
}

#[test]
fn what_a_writer_that_lost_its_lock_leaves_is_void() {
    let store = Fixture::new();
    store.publish("one");
    fs::write(store.path(EPOCH), "1\n").unwrap();
    assert_eq!(store.served(), None);
    fs::remove_file(store.path(POINTER)).unwrap();
    store.write_legacy("old");
    assert_eq!(store.served(), None);
}

#[test]
fn of_two_refreshes_the_later_one_wins_in_either_order() {
    let store = Fixture::new();
    let [first, second] = [store.begin(SOURCE), store.begin(SOURCE)];
    store.finish(&first, "first").unwrap();
    store.finish(&second, "second").unwrap();
    // Even when the later one only confirmed what was there.
    let [third, fourth] = [store.begin(SOURCE), store.begin(SOURCE)];
    assert!(!store.finish(&fourth, "second").unwrap().is_new);
    assert_eq!(store.finish(&third, "third"), Err(Discarded::Overtaken));
    assert_eq!(store.served().as_deref(), Some("second"));
}

#[test]
fn a_refresh_is_discarded_once_any_pod_has_another_source() {
    let store = Fixture::new();
    let old = store.begin("old");
    let here = store
        .folder
        .publish(&old, &content("old"), 2, None, || false);
    assert_eq!(here.unwrap(), Err(Discarded::SourceChanged));
    store.begin("new");
    assert_eq!(store.finish(&old, "old"), Err(Discarded::SourceChanged));
    assert_eq!(store.served(), None);
}

#[test]
fn a_writer_gives_up_on_a_lock_that_readers_never_wait_for() {
    let store = Fixture::new();
    store.publish("one");
    let _held = store.folder.lock().unwrap();
    let impatient = Folder::new(store.root.path(), "alice", Duration::ZERO).unwrap();
    let error = impatient.invalidate(SOURCE).unwrap_err().to_string();
    assert!(error.contains("another writer has held it"), "{error}");
    assert_eq!(store.served().as_deref(), Some("one"));
}

#[test]
fn an_id_cannot_name_a_path_outside_the_root() {
    for id in [
        "", ".", "..", "../a", "a/b", "/etc", "a\\b", "a\0", ".hidden",
    ] {
        assert!(
            Folder::new(Path::new("root"), id, Duration::ZERO).is_err(),
            "{id}"
        );
    }
}

#[test]
fn a_link_in_place_of_an_account_is_not_followed() {
    let (store, outside) = (Fixture::new(), Fixture::new());
    outside.publish("private");
    std::os::unix::fs::symlink(&outside.folder.path, &store.folder.path).unwrap();
    assert_eq!(store.served(), None);
    assert!(store.folder.invalidate(SOURCE).is_err());
    assert_eq!(outside.served().as_deref(), Some("private"));
}
