//! Pairs each term of one text with a term of the other.

use std::collections::HashMap;

use super::terms::{Kind, Link, Term};

pub struct Alignment<'a> {
    /// The terms of each text that have a partner.
    pub terms: [Vec<Term>; 2],
    /// For each of those of the first text, its partner's place among those of the second.
    pub places: Vec<usize>,
    pub left_over: [Vec<&'a Term>; 2],
}

impl<'a> Alignment<'a> {
    pub fn of(a: &'a [Term], b: &'a [Term]) -> Self {
        let places = pair(a, b);
        let mut taken = vec![false; b.len()];
        places
            .iter()
            .flatten()
            .for_each(|&place| taken[place] = true);
        let has_place: Vec<_> = places.iter().map(Option::is_some).collect();
        let [(kept_a, left_a), (kept_b, left_b)] = [split(a, &has_place), split(b, &taken)];
        let new_place = |place: usize| taken[..place].iter().filter(|it| **it).count();
        Self {
            terms: [kept_a, kept_b],
            places: places.into_iter().flatten().map(new_place).collect(),
            left_over: [left_a, left_b],
        }
    }
}

/// A term that is left over hands its link on to the next.
fn split<'a>(terms: &'a [Term], is_paired: &[bool]) -> (Vec<Term>, Vec<&'a Term>) {
    let (mut kept, mut left_over) = (Vec::new(), Vec::new());
    let mut link = Link::default();
    for (term, &is_paired) in terms.iter().zip(is_paired) {
        link = link.then(term.link);
        if is_paired {
            let link = std::mem::take(&mut link);
            kept.push(Term {
                link,
                ..term.clone()
            });
        } else {
            left_over.push(term);
        }
    }
    (kept, left_over)
}

/// For each term of `a`, its place in `b`.
fn pair(a: &[Term], b: &[Term]) -> Vec<Option<usize>> {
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
    for [in_a, in_b] in words.into_values() {
        let (mut in_a, mut in_b) = (&in_a[..], &in_b[..]);
        // A word that repeats is paired in order. Where one text has more of it, the one that
        // is passed over is the one in the wrong company.
        while let ([i, rest_a @ ..], [j, rest_b @ ..]) = (in_a, in_b) {
            let company = |i: usize, j: usize| {
                let key = |terms: &'_ [Term], at: usize| terms.get(at).map(|it| it.key.clone());
                let shares =
                    |by| key(a, i.wrapping_add_signed(by)) == key(b, j.wrapping_add_signed(by));
                u8::from(shares(-1)) + u8::from(shares(1))
            };
            if rest_a.len() > rest_b.len() && company(rest_a[0], *j) > company(*i, *j) {
                in_a = rest_a;
            } else if rest_b.len() > rest_a.len() && company(*i, rest_b[0]) > company(*i, *j) {
                in_b = rest_b;
            } else {
                places[*i] = Some(*j);
                (in_a, in_b) = (rest_a, rest_b);
            }
        }
    }
    places
}
