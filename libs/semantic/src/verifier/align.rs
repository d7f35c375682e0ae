//! Pairs each term of one text with a term of the other.

use std::collections::HashMap;

use super::terms::{Kind, Term};

/// For each term of `a`, its place in `b`. The error is the gravest term that has no partner.
pub fn pair<'a>(a: &'a [Term], b: &'a [Term]) -> Result<Vec<usize>, &'a Term> {
    let mut places = vec![None; a.len()];
    let mut is_taken = vec![false; b.len()];

    // Whole phrases go first, or the words that two of them share could be crossed.
    let mut phrases = HashMap::<Vec<&str>, [Vec<usize>; 2]>::new();
    for (side, terms) in [a, b].into_iter().enumerate() {
        let mut start = 0;
        for phrase in terms.chunk_by(|_, next| !next.link.is_gap && next.kind != Kind::End) {
            let keys = phrase.iter().map(|term| &*term.key).collect();
            phrases.entry(keys).or_default()[side].push(start);
            start += phrase.len();
        }
    }
    for (keys, [in_a, in_b]) in phrases {
        if let ([i], [j], 2..) = (&in_a[..], &in_b[..], keys.len()) {
            for at in 0..keys.len() {
                (places[i + at], is_taken[j + at]) = (Some(j + at), true);
            }
        }
    }

    let mut words = HashMap::<&str, [Vec<usize>; 2]>::new();
    for i in (0..a.len()).filter(|&i| places[i].is_none()) {
        words.entry(&a[i].key).or_default()[0].push(i);
    }
    for j in (0..b.len()).filter(|&j| !is_taken[j]) {
        words.entry(&b[j].key).or_default()[1].push(j);
    }
    let mut left_over = Vec::new();
    for [in_a, in_b] in words.into_values() {
        // A word that repeats is paired in order.
        for (&i, &j) in in_a.iter().zip(&in_b) {
            places[i] = Some(j);
        }
        left_over.extend(in_a.iter().skip(in_b.len()).map(|&i| &a[i]));
        left_over.extend(in_b.iter().skip(in_a.len()).map(|&j| &b[j]));
    }
    match left_over.into_iter().min_by_key(|term| term.kind) {
        Some(term) => Err(term),
        None => Ok(places.into_iter().flatten().collect()),
    }
}
