//! A nearest-neighbour index: an LSH forest (Bawa, Condie and Ganesan, 2005).
//!
//! Each tree sorts the vectors by which side of some random planes they lie on, so that close
//! vectors tend to share a long prefix. A search reads a fixed window around the query's place in
//! each tree, which takes logarithmic time. Unlike a graph, a forest is none the worse for
//! deletions, and a cache deletes all that it ever holds.

use std::collections::BTreeSet;

const TREES: usize = 32;
const PLANES_PER_TREE: usize = 40;
/// How many leaves a search reads on each side of the query, in each tree.
const WINDOW: usize = 48;

/// All trees of all groups share one sorted set, so a group of one vector costs nothing extra.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Leaf {
    group: u32,
    /// The tree's number, then a bit for each of its planes.
    path: u64,
    slot: u32,
}

pub struct Forest {
    dimension: usize,
    planes: Vec<i8>,
    leaves: BTreeSet<Leaf>,
    slots: Vec<Option<(u32, Quantised)>>,
    free: Vec<u32>,
}

impl Forest {
    pub fn new(dimension: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let planes = (0..TREES * PLANES_PER_TREE * dimension).map(|_| random.i8(..));
        Self {
            dimension,
            planes: planes.collect(),
            leaves: BTreeSet::new(),
            slots: Vec::new(),
            free: Vec::new(),
        }
    }

    /// The memory that one vector takes. B-tree nodes are about two thirds full.
    pub fn bytes_per_vector(&self) -> usize {
        self.dimension + size_of::<(u32, Quantised)>() + TREES * size_of::<Leaf>() * 8 / 5
    }

    /// Returns the vector's slot. Slots count from 0, and are used again once they are free.
    pub fn insert(&mut self, group: u32, vector: &[f32]) -> u32 {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as u32 - 1
        });
        let vector = Quantised::of(vector);
        let leaves = self.paths(&vector).map(|path| Leaf { group, path, slot });
        self.leaves.extend(leaves);
        self.slots[slot as usize] = Some((group, vector));
        slot
    }

    pub fn remove(&mut self, slot: u32) {
        if let Some((group, vector)) = self.slots[slot as usize].take() {
            for path in self.paths(&vector) {
                self.leaves.remove(&Leaf { group, path, slot });
            }
            self.free.push(slot);
        }
    }

    /// The slots in `group` whose cosine similarity is at least `least`, the most similar first.
    pub fn search(&self, group: u32, vector: &[f32], least: f32) -> Vec<(u32, f32)> {
        let query = Quantised::of(vector);
        let mut slots = Vec::new();
        for path in self.paths(&query) {
            let place = Leaf {
                group,
                path,
                slot: 0,
            };
            let in_tree = |leaf: &&Leaf| {
                leaf.group == group && leaf.path >> PLANES_PER_TREE == path >> PLANES_PER_TREE
            };
            let before = self.leaves.range(..place).rev().take(WINDOW);
            let after = self.leaves.range(place..).take(WINDOW);
            let window = before.take_while(in_tree).chain(after.take_while(in_tree));
            slots.extend(window.map(|leaf| leaf.slot));
        }
        slots.sort_unstable();
        slots.dedup();

        let scored = slots.into_iter().filter_map(|slot| {
            let (_, vector) = self.slots[slot as usize].as_ref()?;
            Some((slot, query.cosine(vector)))
        });
        let mut found: Vec<_> = scored.filter(|&(_, score)| score >= least).collect();
        found.sort_unstable_by(|a, b| b.1.total_cmp(&a.1));
        found
    }

    fn paths(&self, vector: &Quantised) -> [u64; TREES] {
        let mut planes = self.planes.chunks_exact(self.dimension);
        std::array::from_fn(|tree| {
            let planes = planes.by_ref().take(PLANES_PER_TREE);
            planes.fold(tree as u64, |path, plane| {
                path << 1 | u64::from(dot(plane, &vector.values) > 0)
            })
        })
    }
}

/// A byte for each dimension, which moves a cosine by about 0.001.
struct Quantised {
    values: Box<[i8]>,
    length: f64,
}

impl Quantised {
    fn of(vector: &[f32]) -> Self {
        let largest = vector.iter().fold(0.0, |most, x| x.abs().max(most));
        let values = vector.iter().map(|x| (x * 127.0 / largest).round() as i8);
        let values: Box<[i8]> = values.collect();
        let length = f64::from(dot(&values, &values)).sqrt();
        Self { values, length }
    }

    fn cosine(&self, other: &Self) -> f32 {
        (f64::from(dot(&self.values, &other.values)) / (self.length * other.length)) as f32
    }
}

/// Wrapping, because an overflow check would keep this from being vectorised. It would take over
/// 130,000 dimensions to overflow.
fn dot(a: &[i8], b: &[i8]) -> i32 {
    let products = a.iter().zip(b).map(|(&a, &b)| i32::from(a) * i32::from(b));
    products.fold(0, i32::wrapping_add)
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    const DIMENSION: usize = 96;

    fn any(random: &mut Rng) -> Vec<f32> {
        crate::normalised((0..DIMENSION).map(|_| random.f32() - 0.5).collect()).unwrap()
    }

    /// A vector at about this cosine from `centre`.
    fn near(centre: &[f32], cosine: f32, random: &mut Rng) -> Vec<f32> {
        let sine = (1.0 - cosine * cosine).sqrt();
        let mixed = centre.iter().zip(any(random));
        crate::normalised(mixed.map(|(a, b)| a * cosine + b * sine).collect()).unwrap()
    }

    #[test]
    fn finds_a_close_vector_in_a_crowd_after_heavy_turnover() {
        let random = &mut Rng::with_seed(7);
        let topic = any(random);
        let mut forest = Forest::new(DIMENSION);
        let mut held = std::collections::VecDeque::new();
        for _ in 0..30_000 {
            let vector = near(&topic, 0.6, random);
            held.push_back((forest.insert(1, &vector), vector));
            if held.len() > 20_000 {
                forest.remove(held.pop_front().unwrap().0);
            }
        }
        assert_eq!(forest.leaves.len(), 20_000 * TREES);

        let found = held.iter().step_by(100).filter(|(slot, vector)| {
            let found = forest.search(1, &near(vector, 0.9, random), 0.8);
            found.first().is_some_and(|best| best.0 == *slot)
        });
        let found = found.count();
        assert!(found >= 196, "found {found} of 200");
    }

    #[test]
    fn a_search_stays_in_its_group_and_scores_by_cosine() {
        let random = &mut Rng::with_seed(8);
        let (mut forest, vector) = (Forest::new(DIMENSION), any(random));
        let close = near(&vector, 0.9, random);
        forest.insert(1, &vector);
        let slots = [forest.insert(2, &close), forest.insert(2, &vector)];
        forest.insert(3, &vector);

        let found = forest.search(2, &vector, 0.0);
        assert_eq!(found.len(), 2);
        assert_eq!(found[0], (slots[1], 1.0));
        assert!((found[1].1 - crate::dot(&vector, &close)).abs() < 0.003);
    }
}
