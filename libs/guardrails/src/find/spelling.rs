//! The other ways to write what a word list or a pattern names.
//!
//! `é` may come as `e` and an accent, and `ｶﾞ` folds to `カ` and a mark. To join them a stream would
//! have to hold back every letter, so words and patterns learn the form in two parts instead.

use std::convert::Infallible;
use std::ops::RangeInclusive;

use cachecar_crds::chain::fold_case;
use regex_syntax::ast::{self, Ast, ClassSetItem};
use regex_syntax::hir::{Class, Hir, HirKind, Repetition};
use unicode_normalization::UnicodeNormalization;

use super::Folding;

/// A class of up to this many letters is a choice of spellings, such as `(?i)é` or `[äöü]`.
const FEW: usize = 32;

pub fn of_word(word: &str, ignore_case: bool) -> Vec<String> {
    if word.is_ascii() {
        return Vec::new();
    }
    // A list that holds `№` does not mean "no".
    let is_sign = word.chars().count() == 1;
    let folded = Folding::default().apply(word).filter(|_| !is_sign);
    let folded = folded.map(|word| match ignore_case {
        true => word.trim().chars().map(fold_case).collect(),
        false => word.trim().to_owned(),
    });
    let whole = folded.as_deref().into_iter().chain([word]);
    whole
        .flat_map(|word| [word.nfc().collect::<String>(), word.nfd().collect()])
        .filter(|spelling| !spelling.is_empty() && spelling != word)
        .collect()
}

pub fn of_pattern(hir: &Hir) -> Hir {
    let literal = |text: String| Hir::literal(text.into_bytes());
    let either = |letters: &[char], whole: Hir| {
        let parts = letters.iter().map(|it| it.nfd().collect::<String>());
        let parts = parts.filter(|parts| parts.chars().count() > 1);
        Hir::alternation(parts.map(literal).chain([whole]).collect())
    };
    map_leaves(hir, &|leaf| match leaf.kind() {
        HirKind::Literal(bytes) => {
            let text = String::from_utf8_lossy(&bytes.0);
            let letters = text.chars().map(|it| either(&[it], literal(it.into())));
            Hir::concat(letters.collect())
        }
        HirKind::Class(Class::Unicode(class)) => {
            let letters = class.iter().flat_map(|range| range.start()..=range.end());
            match letters.take(FEW + 1).collect::<Vec<_>>() {
                letters if letters.len() <= FEW => either(&letters, leaf.clone()),
                _ => leaf.clone(),
            }
        }
        _ => leaf.clone(),
    })
}

pub fn map_leaves(hir: &Hir, change: &impl Fn(&Hir) -> Hir) -> Hir {
    let each = |parts: &[Hir]| parts.iter().map(|it| map_leaves(it, change)).collect();
    match hir.kind() {
        HirKind::Capture(group) => map_leaves(&group.sub, change),
        HirKind::Concat(parts) => Hir::concat(each(parts)),
        HirKind::Alternation(parts) => Hir::alternation(each(parts)),
        HirKind::Repetition(repetition) => Hir::repetition(Repetition {
            sub: map_leaves(&repetition.sub, change).into(),
            ..*repetition
        }),
        HirKind::Empty | HirKind::Literal(_) | HirKind::Class(_) | HirKind::Look(_) => change(hir),
    }
}

/// The letters outside ASCII that a pattern spells out, alone or in a range.
pub fn named_by(pattern: &str) -> Box<[RangeInclusive<char>]> {
    let ast = ast::parse::Parser::new().parse(pattern);
    let Ok(named) = ast::visit(&ast.expect("it has been parsed before"), Named::default());
    named
        .into_iter()
        .filter(|it| !it.end().is_ascii())
        .collect()
}

#[derive(Default)]
struct Named(Vec<RangeInclusive<char>>);

impl ast::Visitor for Named {
    type Output = Vec<RangeInclusive<char>>;
    type Err = Infallible;

    fn visit_pre(&mut self, ast: &Ast) -> Result<(), Infallible> {
        if let Ast::Literal(literal) = ast {
            self.0.push(literal.c..=literal.c);
        }
        Ok(())
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), Infallible> {
        match item {
            ClassSetItem::Literal(literal) => self.0.push(literal.c..=literal.c),
            ClassSetItem::Range(range) => self.0.push(range.start.c..=range.end.c),
            _ => {}
        }
        Ok(())
    }

    fn finish(self) -> Result<Self::Output, Infallible> {
        Ok(self.0)
    }
}
