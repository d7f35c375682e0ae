//! Misses that repeat an earlier request's prompt, and differ from it only in other fields.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, Hash, Hasher};

use cachecar_core::Key;
use cachecar_core::json::{Kind as JsonKind, Node, Spot, quote};
use cachecar_crds::spec::may_be_ignored;
use cachecar_wire::{Request, is_label};
use foldhash::fast::RandomState;

use crate::advice::{Advice, Kind, Tally};
use crate::{Map, Setup, Stored, make_room};

/// How much of the end of each part of a prompt is hashed for every miss.
const GLANCE: usize = 256;
const MOST_WATCHED: usize = 512;
const MOST_FIELDS: usize = 48;
const LONGEST_PATH: usize = 80;
/// Requests that differ in more fields than this are not the same request.
const MOST_DIFFERENCES: usize = 6;
const MOST_COUNTED: usize = 64;
const MOST_ADVISED: usize = 3;

#[derive(Default)]
pub struct Fields {
    watched: Map<u64, Earlier>,
    /// By the paths that differed.
    found: BTreeMap<BTreeSet<String>, Tally>,
}

/// A miss that waits for the next with its prompt.
pub struct Earlier {
    pub outline: Outline,
    pub stored: Stored,
    pub weight: f64,
}

/// A request as the hash of its prompt, and one for each other field.
pub struct Outline {
    prompt: u64,
    fields: BTreeMap<String, u64>,
}

/// Equal for requests with one prompt, and seldom for others.
pub fn glance(request: &Request, context: &Key, hasher: &RandomState) -> u64 {
    let mut hasher = hasher.build_hasher();
    hasher.write(&context.0);
    for (name, value) in request.body.root().members() {
        if !name.as_str().is_some_and(|it| may_be_ignored(&it)) {
            let text = value.raw();
            hasher.write_usize(text.len());
            hasher.write(&text[text.len().saturating_sub(GLANCE)..]);
        }
    }
    hasher.finish()
}

impl Outline {
    pub fn of(request: &Request, ignored: &[String], hasher: &RandomState) -> Self {
        let ignored = request.spots_of(ignored);
        let (mut prompt, mut fields) = (hasher.build_hasher(), BTreeMap::new());
        for (name, value) in members(request.body.root(), &ignored) {
            match step("", name).filter(|it| may_be_ignored(it) && fields.len() < MOST_FIELDS) {
                Some(path) => add(path, value, &ignored, hasher, &mut fields),
                None => (name.raw(), value.raw()).hash(&mut prompt),
            }
        }
        let prompt = prompt.finish();
        Self { prompt, fields }
    }

    /// An object that only one of them has stands for its members.
    fn differences(&self, other: &Self) -> BTreeSet<String> {
        let differs = |path: &str| self.fields.get(path) != other.fields.get(path);
        let paths = self.fields.keys().chain(other.fields.keys());
        let outermost = |path: &&String| {
            differs(path) && !path.rsplit_once('.').is_some_and(|(up, _)| differs(up))
        };
        paths.filter(outermost).cloned().collect()
    }
}

/// An object is listed member by member if there is room, and all their names can be in a path.
fn add(
    path: String,
    value: Node<'_>,
    ignored: &[Spot],
    hasher: &RandomState,
    fields: &mut BTreeMap<String, u64>,
) {
    let room = MOST_FIELDS.saturating_sub(fields.len());
    let inner = members(value, ignored).take(room + 1);
    let inner = inner.map(|(name, value)| Some((step(&path, name)?, value)));
    match inner.collect::<Option<Vec<_>>>() {
        Some(inner) if value.kind() == JsonKind::Object && inner.len() <= room => {
            fields.insert(path, 0);
            for (path, value) in inner {
                add(path, value, ignored, hasher, fields);
            }
        }
        _ => _ = fields.insert(path, hasher.hash_one(value.raw())),
    }
}

fn members<'a>(object: Node<'a>, ignored: &[Spot]) -> impl Iterator<Item = (Node<'a>, Node<'a>)> {
    (object.members()).filter(|(_, value)| !ignored.contains(&value.spot()))
}

/// The path to a member, if its name is an identifier. Any other may be somebody's text.
fn step(path: &str, name: Node<'_>) -> Option<String> {
    let name = name.as_str()?;
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    let fits = !name.is_empty() && path.len() + name.len() < LONGEST_PATH;
    (fits && name.bytes().all(is_plain)).then(|| match path {
        "" => name.into_owned(),
        _ => format!("{path}.{name}"),
    })
}

impl Fields {
    pub fn take(&mut self, prompt: u64) -> Option<Earlier> {
        self.watched.remove(&prompt)
    }

    pub fn watch(&mut self, prompt: u64, miss: Earlier) {
        make_room(&mut self.watched, MOST_WATCHED, |it| it.stored.at);
        self.watched.insert(prompt, miss);
    }

    pub fn compare(&mut self, earlier: &Earlier, later: &Outline, cost: Option<f64>) {
        let paths = earlier.outline.differences(later);
        if earlier.outline.prompt != later.prompt || !(1..=MOST_DIFFERENCES).contains(&paths.len())
        {
            return;
        }
        *self.found.entry(paths).or_default() += Tally::case(earlier.weight, cost);
        if self.found.len() > MOST_COUNTED {
            let rarest = (self.found.iter()).min_by(|a, b| a.1.misses.total_cmp(&b.1.misses));
            let rarest = rarest.map(|(paths, _)| paths.clone());
            self.found.remove(&rarest.unwrap_or_default());
        }
    }

    pub fn advise(&self, all: u64, setup: &Setup) -> Vec<Advice> {
        let mut commonest = Vec::from_iter(&self.found);
        commonest.sort_by(|a, b| b.1.misses.total_cmp(&a.1.misses));
        let advice = commonest
            .into_iter()
            .take(MOST_ADVISED)
            .filter_map(|(paths, _)| {
                // Mending these mends the misses that differ in only some of them too.
                let mut tally = Tally::default();
                for (_, part) in self.found.iter().filter(|it| it.0.is_subset(paths)) {
                    tally += *part;
                }
                let finding = |share: &str| {
                    let paths = listed(paths);
                    format!("{share} of misses differ from an earlier request only in {paths}.")
                };
                let (change, spec) = remedy(paths, &setup.ignored);
                tally.advise(all, Kind::Fields, finding, change, spec)
            });
        advice.collect()
    }
}

/// Only what no model reads is safe to leave out of the key.
fn remedy(paths: &BTreeSet<String>, ignored: &[String]) -> (String, Option<String>) {
    let is_safe = |path: &&String| path.split('.').next().is_some_and(is_label);
    let (labels, others): (Vec<_>, Vec<_>) = paths.iter().partition(is_safe);
    let (mut change, mut spec) = (Vec::new(), None);
    if !labels.is_empty() {
        let all = ignored.iter().chain(labels.iter().copied());
        let all = Vec::from_iter(all.map(|it| quote(it))).join(", ");
        spec = Some(format!("ignoreFields: [{all}]"));
        change.push(format!("Leave {} out of the key.", listed(labels)));
    }
    if !others.is_empty() {
        let others = listed(others);
        change.push(format!(
            "Have the app send the same {others}, unless it wants new answers."
        ));
    }
    (change.join(" "), spec)
}

fn listed<'a>(paths: impl IntoIterator<Item = &'a String>) -> String {
    Vec::from_iter(paths.into_iter().map(|it| format!("`{it}`"))).join(" and ")
}
