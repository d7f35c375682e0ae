//! Reads the traffic multiplier that a node's name marks. There is no standard, only habits.

use std::sync::LazyLock;

use cachecar_crds::spec::subscriptions::Account;
use fancy_regex::Regex;
use unicode_normalization::UnicodeNormalization;

/// Marks are looked for in this many characters, which is far more than any client shows.
const LONGEST_NAME: usize = 256;

#[derive(Debug, Default)]
pub struct Filter {
    max: Option<f64>,
    overrides: Vec<(regex::Regex, f64)>,
}

impl Filter {
    pub fn new(account: &Account) -> Self {
        // The spec's validation has compiled each pattern.
        let overrides = account
            .multipliers
            .iter()
            .filter_map(|rule| Some((regex::Regex::new(&rule.pattern).ok()?, rule.multiplier)));
        Self {
            max: account.max_multiplier,
            overrides: overrides.collect(),
        }
    }

    #[cfg(any(test, feature = "invariants"))]
    pub fn up_to(max: f64) -> Self {
        Self {
            max: Some(max),
            overrides: Vec::new(),
        }
    }

    pub fn removes(&self, name: &str) -> bool {
        let Some(max) = self.max else { return false };
        let rule = self.overrides.iter().find(|rule| rule.0.is_match(name));
        rule.map(|rule| rule.1)
            .or_else(|| marked(name))
            .is_some_and(|multiplier| multiplier > max)
    }
}

/// The forms of a mark, from the surest to the least sure, for a normalised name.
static FORMS: LazyLock<[Regex; 7]> = LazyLock::new(|| {
    // `01` is a node's index, not a multiplier.
    let number = r"((?:0|[1-9][0-9]*)(?:[.,][0-9]+)?|\.[0-9]+)(?![0-9]|[.,][0-9])";
    let label = r"(?:倍率|倍数|倍數|(?<![a-z])(?:rate|ratio|multiplier))";
    let no_digit = r"(?<![0-9])(?<![0-9][.,])";
    let (start, end) = (format!("(?<![a-z]){no_digit}"), "(?![a-z0-9])");
    [
        format!(r"{label} *[:=] *[x×]? *{number}(?![a-wyz%])"),
        format!(r"{no_digit}{number}倍(?![率数數][1-9]|[率数數]0\.)"),
        format!(r"{label}[ \[(]*[x×]?{number}(?![a-wyz%])"),
        format!(r"{no_digit}{number} +倍"),
        format!(r"(?:{start}x|(?<=0[1-9])x|×){number}{end}"),
        format!(r"{start}{number}[x×]{end}"),
        format!(r"(?:{start}x|×) +{number}{end}|{start}{number} +[x×]{end}"),
    ]
    .map(|pattern| Regex::new(&pattern).expect("the pattern is valid"))
});
/// The forms from here on have no label, only an `x`.
const FIRST_BARE_FORM: usize = 4;

const WORDS: [(&str, f64); 9] = [
    ("半倍", 0.5),
    ("双倍", 2.0),
    ("两倍", 2.0),
    ("三倍", 3.0),
    ("四倍", 4.0),
    ("五倍", 5.0),
    ("十倍", 10.0),
    // "Not high", and "high multiplier" with no number, which is above any limit.
    ("非高倍", 0.0),
    ("高倍", f64::INFINITY),
];

fn marked(name: &str) -> Option<f64> {
    let name = normalise(name);
    let by_number = FORMS.iter().enumerate().find_map(|(index, form)| {
        let numbers = form.captures_iter(&name).map_while(Result::ok);
        numbers
            .filter_map(|found| found.get(1).or(found.get(2)))
            .filter_map(|number| number.as_str().replace(',', ".").parse().ok())
            .filter(|number| index < FIRST_BARE_FORM || is_plausible(*number))
            .reduce(f64::max)
    });
    let by_word = || WORDS.iter().find(|word| name.contains(word.0));
    by_number.or_else(|| Some(by_word()?.1))
}

/// Tells `x25` from `x86` and `7950X`.
fn is_plausible(number: f64) -> bool {
    number <= 100.0 && number != 86.0 && number != 64.0
}

fn normalise(name: &str) -> String {
    let mut text = String::new();
    for c in name.chars().take(LONGEST_NAME) {
        // NFKC would join a superscript to the digits before it: `01²` is not `012`.
        let follows_digit = text.ends_with(|c: char| c.is_ascii_alphanumeric());
        if follows_digit && "ˣ⁰¹²³⁴⁵⁶⁷⁸⁹".contains(c) {
            text.push(' ');
        }
        match c {
            '˙' => text.push('.'),
            '✖' | '✕' | '⨯' => text.push('×'),
            // Some panels write a space in a link's name as `+`.
            '+' => text.push(' '),
            '\u{fe0f}' => {}
            _ => text.push(c),
        }
    }
    text.nfkc().flat_map(char::to_lowercase).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_marks_that_providers_use() {
        for (name, multiplier) in [
            ("HK 2x", 2.0),
            ("HK [2.0X]", 2.0),
            ("US x25", 25.0),
            ("日本1.7倍", 1.7),
            ("日本 3 倍", 3.0),
            ("香港01 倍率:1.5", 1.5),
            ("香港 2 倍率：１．５", 1.5),
            ("香港1倍率3", 3.0),
            ("香港01|倍率 0.5", 0.5),
            ("x0.2 SG", 0.2),
            ("HK01×1.5", 1.5),
            ("HK ✖️3", 3.0),
            ("5.00倍率 01", 5.0),
            ("HK01ˣ²", 2.0),
            ("HK ˣ¹˙⁵", 1.5),
            ("HK ２ｘ", 2.0),
            ("HK 01 x2", 2.0),
            ("HK 3 x2", 2.0),
            ("香港01x3", 3.0),
            ("非高倍 HK", 0.0),
            ("HK 2x 10", 2.0),
            ("HK 0.5x", 0.5),
            ("HK .5x", 0.5),
            ("HK 0,5x", 0.5),
            ("HK_10x_IPLC", 10.0),
            ("HK+3+x", 3.0),
            ("HK x 3", 3.0),
            ("EPYC 7950X 3x", 3.0),
            ("x10 Rate: 0.1", 0.1),
            ("双倍 HK", 2.0),
            ("高倍 HK", f64::INFINITY),
            ("高倍 HK 2x", 2.0),
        ] {
            assert_eq!(marked(name), Some(multiplier), "{name}");
        }
    }

    #[test]
    fn sees_no_mark_in_names_that_only_look_like_one() {
        for name in [
            "01 Xray",
            "5 Xray",
            "Netflix 4K",
            "Netflix 4",
            "x86",
            "x64",
            "X25519",
            "0x1F",
            "2x10G",
            "4×10G",
            "EPYC 7950X",
            "1920×1080",
            "HK 01²",
            "香港 01 倍率",
            "Corporate 5",
            "rate 10Mbps",
            "v1.5x",
            "剩余流量：12.5 GB",
        ] {
            assert_eq!(marked(name), None, "{name}");
        }
    }

    #[test]
    fn the_limit_itself_stays_and_an_override_wins() {
        let filter = Filter {
            max: Some(2.0),
            overrides: [("Premium", 5.0), ("X10 Pro", 1.0)]
                .map(|(pattern, value)| (regex::Regex::new(pattern).unwrap(), value))
                .into(),
        };
        let names = ["2x", "2.01x", "10x", "plain", "Premium 1x", "X10 Pro"];
        let removed = names.map(|name| filter.removes(name));
        assert_eq!(removed, [false, true, true, false, true, false]);
        assert!(!Filter::default().removes("高倍 100x"));
    }
}
