//! Decides whether two questions ask the same.

pub struct Text(Vec<String>);

pub struct Objection;

impl Objection {
    pub fn as_str(&self) -> &'static str {
        "different_words"
    }
}

impl Text {
    pub fn read(text: &str) -> Self {
        let words = text.trim_end_matches(['.', '?', '!']).split_whitespace();
        Self(words.map(Into::into).collect())
    }
}

pub fn compare(a: &Text, b: &Text, _score: f32) -> Result<(), Objection> {
    (a.0 == b.0).then_some(()).ok_or(Objection)
}
