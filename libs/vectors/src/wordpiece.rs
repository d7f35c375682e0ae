//! BERT's tokenizer. It never truncates, whatever `tokenizer.json` asks for.

use std::collections::HashMap;

use serde::Deserialize;
use unicode_normalization::UnicodeNormalization;
use unicode_properties::{GeneralCategory, GeneralCategoryGroup, UnicodeGeneralCategory};

use crate::ModelError;

const LONGEST_WORD: usize = 100;

#[derive(Deserialize)]
struct File {
    normalizer: Normalizer,
    model: Vocabulary,
}

#[derive(Deserialize)]
struct Normalizer {
    lowercase: bool,
    strip_accents: Option<bool>,
}

#[derive(Deserialize)]
struct Vocabulary {
    vocab: HashMap<String, u32>,
}

pub struct WordPiece {
    normalizer: Normalizer,
    pieces: HashMap<String, u32>,
    first: u32,
    last: u32,
    unknown: u32,
}

impl WordPiece {
    /// `size` is how many tokens the model knows.
    pub fn load(json: &[u8], size: usize) -> Result<Self, ModelError> {
        let error = |cause| ModelError::file("tokenizer.json", cause);
        let file: File = serde_json::from_slice(json)
            .map_err(|cause| error(format!("it is not a WordPiece tokenizer: {cause}")))?;
        let pieces = file.model.vocab;
        if pieces.values().any(|&token| token as usize >= size) {
            return Err(error("it has tokens that the model lacks".into()));
        }
        let special = |name| {
            let token = pieces.get(name).copied();
            token.ok_or_else(|| error(format!("it has no {name} token")))
        };
        Ok(Self {
            normalizer: file.normalizer,
            first: special("[CLS]")?,
            last: special("[SEP]")?,
            unknown: special("[UNK]")?,
            pieces,
        })
    }

    pub fn tokens(&self, text: &str) -> Vec<u32> {
        let mut tokens = vec![self.first];
        for word in self.spaced(text).split_whitespace() {
            tokens.extend(self.split(word).unwrap_or_else(|| vec![self.unknown]));
        }
        tokens.push(self.last);
        tokens
    }

    /// The normalised text, with spaces around each character that is a word by itself.
    fn spaced(&self, text: &str) -> String {
        let Normalizer {
            lowercase,
            strip_accents,
        } = self.normalizer;
        let mut text: String = text.chars().filter(|&c| !is_invisible(c)).collect();
        if strip_accents.unwrap_or(lowercase) {
            let is_accent = |c: char| c.general_category() == GeneralCategory::NonspacingMark;
            text = text.nfd().filter(|&c| !is_accent(c)).collect();
        }
        if lowercase {
            text = text.chars().flat_map(char::to_lowercase).collect();
        }
        let mut spaced = String::new();
        for c in text.chars() {
            if stands_alone(c) {
                spaced.extend([' ', c, ' ']);
            } else {
                spaced.push(c);
            }
        }
        spaced
    }

    /// Takes the longest known piece, again and again.
    fn split(&self, word: &str) -> Option<Vec<u32>> {
        if word.chars().count() > LONGEST_WORD {
            return None;
        }
        let mut tokens = Vec::new();
        let (mut rest, mut marker) = (word.to_owned(), 0);
        while rest.len() > marker {
            let mut ends = (marker + 1..=rest.len()).rev();
            let (end, token) =
                ends.find_map(|end| Some((end, self.pieces.get(rest.get(..end)?)?)))?;
            tokens.push(*token);
            rest.replace_range(..end, "##");
            marker = 2;
        }
        Some(tokens)
    }
}

fn is_invisible(c: char) -> bool {
    let is_other = c.general_category_group() == GeneralCategoryGroup::Other;
    (is_other && !matches!(c, '\t' | '\n' | '\r')) || c == char::REPLACEMENT_CHARACTER
}

fn stands_alone(c: char) -> bool {
    let is_ideograph = matches!(
        u32::from(c),
        0x3400..=0x4DBF | 0x4E00..=0x9FFF | 0xF900..=0xFAFF | 0x20000..=0x2FA1F
    );
    is_ideograph
        || c.is_ascii_punctuation()
        || c.general_category_group() == GeneralCategoryGroup::Punctuation
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn tokenizer() -> WordPiece {
        let json = r###"{"normalizer": {"lowercase": true}, "model": {"vocab":
            {"[UNK]": 0, "[CLS]": 1, "[SEP]": 2, "cafe": 3, "##s": 4, "?": 5, "中": 6, "ca": 7}}}"###;
        WordPiece::load(json.as_bytes(), 8).unwrap()
    }

    #[test]
    fn splits_as_bert_does() {
        let tokens = tokenizer().tokens("CAF\u{200b}És?\tcafex 中中");
        assert_eq!(tokens, [1, 3, 4, 5, 0, 6, 6, 2]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_text_gives_known_tokens(text in "(cafe|s|#| |\\PC|\\p{Cc}){0,40}") {
            let tokens = tokenizer().tokens(&text);
            prop_assert!(tokens.len() >= 2 && tokens.iter().all(|&token| token < 8));
        }
    }
}
