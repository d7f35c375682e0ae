//! A pointer that leads to no complete version means no version, never an older one.

use super::*;
use crate::mutate::mutations;

/// An older generation and a legacy pair are both there to fall back on wrongly.
fn tempting() -> (Fixture, String, String) {
    let store = Fixture::new();
    let [older, current] = ["older", "current"].map(|text| store.publish(text));
    store.write_legacy("legacy");
    (store, older, current)
}

#[test]
fn a_spoiled_file_means_no_version_until_a_refresh_mends_it() {
    let spoilers: [fn(PathBuf); 3] = [
        |path| fs::remove_file(path).unwrap(),
        |path| fs::write(path, "v2ray tampered").unwrap(),
        |path| fs::write(path, "").unwrap(),
    ];
    for (spoil, format) in spoilers
        .into_iter()
        .flat_map(|it| Format::BOTH.map(|format| (it, format)))
    {
        let (store, older, current) = tempting();
        spoil(store.folder.generation_path(&current).join(format.file()));
        assert_eq!(store.served(), None);
        assert!(store.folder.load(Some(&older)).is_err());
        assert_ne!(store.publish("current"), current);
        assert_eq!(store.served().as_deref(), Some("current"));
    }
}

#[test]
fn a_pointer_that_is_cut_short_or_lacks_a_field_means_no_version() {
    let (store, ..) = tempting();
    let whole = fs::read_to_string(store.path(POINTER)).unwrap();
    let cut = (0..whole.trim_end().len()).map(|length| whole[..length].to_owned());
    let lacking = ["generation", "v2ray.sha256", "clash.sha256", "epoch"]
        .map(|key| whole.replace(&format!("\n{key}="), "\n#"));
    let escaping = whole.replace("\ngeneration=", "\ngeneration=../generations/");
    for text in cut.chain(lacking).chain([escaping]) {
        fs::write(store.path(POINTER), &text).unwrap();
        assert_eq!(store.served(), None, "{text}");
    }
}

#[test]
fn a_folder_in_place_of_the_pointer_fails_a_publish_but_not_an_invalidation() {
    let (store, ..) = tempting();
    let before = store.names(GENERATIONS);
    fs::remove_file(store.path(POINTER)).unwrap();
    fs::create_dir(store.path(POINTER)).unwrap();
    assert_eq!(store.served(), None);
    assert!(refresh(&store.folder, &content("new")).is_err());
    assert_eq!(store.names(GENERATIONS), before);
    store.folder.invalidate(SOURCE).unwrap();
    assert_eq!(store.names(""), [EPOCH, PROGRESS]);
}

#[test]
fn a_mutated_pointer_gives_its_own_version_or_none() {
    let (store, ..) = tempting();
    for bytes in mutations(&fs::read(store.path(POINTER)).unwrap(), 2000) {
        fs::write(store.path(POINTER), bytes).unwrap();
        assert!(store.served().is_none_or(|text| text == "current"));
    }
}

#[test]
fn mutated_progress_never_stops_a_refresh() {
    let (store, ..) = tempting();
    for bytes in mutations(&fs::read(store.path(PROGRESS)).unwrap(), 200) {
        fs::write(store.path(PROGRESS), bytes).unwrap();
        assert!(!refresh(&store.folder, &content("current")).unwrap().is_new);
    }
}

#[test]
fn a_pointer_that_java_wrote_needs_only_three_fields() {
    let (store, _, name) = tempting();
    let Pair { v2ray, clash } = generation::hashes(&content("current").files);
    let clash = clash.to_uppercase();
    let text =
        format!("#Fri\r\nclash.sha256 = {clash}\r\ngeneration={name}\r\nv2ray.sha256:{v2ray}");
    fs::write(store.path(POINTER), text).unwrap();
    assert_eq!(store.served().as_deref(), Some("current"));
}

#[test]
fn a_newer_format_is_neither_read_nor_overwritten() {
    let (store, ..) = tempting();
    let text = fs::read_to_string(store.path(POINTER)).unwrap();
    fs::write(store.path(POINTER), text.replace("format=1", "format=2")).unwrap();
    assert_eq!(store.served(), None);
    let error = refresh(&store.folder, &content("new")).unwrap_err();
    assert!(matches!(error, StoreError::NewerFormat(_)));
}

#[test]
fn an_invalidation_repairs_a_damaged_epoch_without_reviving_a_refresh() {
    let store = Fixture::new();
    store.folder.invalidate(SOURCE).unwrap();
    let late = store.begin(SOURCE);
    fs::write(store.path(EPOCH), "garbage").unwrap();
    assert!(refresh(&store.folder, &content("new")).is_err());
    store.folder.invalidate(SOURCE).unwrap();
    assert_eq!(store.finish(&late, "late"), Err(Discarded::Invalidated));
    store.publish("new");
    assert_eq!(store.served().as_deref(), Some("new"));
}
