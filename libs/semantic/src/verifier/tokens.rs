//! Cuts a text into words, numbers, pauses, and literals that must match to the letter.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Token {
    Word(String),
    /// A word between quotation marks.
    Quoted(String),
    Number(String),
    /// Code, a symbol, or anything else that is not plain prose.
    Literal(String),
    /// An opening bracket.
    Aside,
    /// A comma, a dash or a closing bracket.
    Pause,
    /// The end of a sentence or a line.
    Stop,
    /// The end of a label such as `A)` or `(2)`.
    Label,
}

const OPENERS: &[char] = &['(', '"', '“', '„', '«', '‘', '\'', '¿', '¡'];
const CLOSERS: &[char] = &[')', '"', '”', '»', '’', '\''];
const PAUSES: &[char] = &[',', '，', '、'];
const STOPS: &[char] = &['.', '?', '!', ':', ';', '…', '。', '？', '！', '؟', '।'];

pub fn tokens(text: &str) -> Vec<Token> {
    let mut cutter = Cutter::default();
    let mut rest = text.trim_start_matches('\u{feff}').trim();
    while let Some((before, code, after)) = code_span(rest) {
        cutter.prose(before);
        cutter.tokens.push(Token::Literal(code.into()));
        rest = after;
    }
    cutter.prose(rest);
    cutter.tokens
}

/// Splits around the first stretch between backticks, as Markdown does.
fn code_span(text: &str) -> Option<(&str, &str, &str)> {
    let mut from = 0;
    loop {
        let start = from + text[from..].find('`')?;
        let inside = text[start..].trim_start_matches('`');
        from = text.len() - inside.len();
        // Two backticks are more often TeX's quotation mark.
        let fence = &text[start..from];
        if let Some((code, after)) = inside.split_once(fence).filter(|_| fence != "``") {
            return Some((&text[..start], code, after));
        }
    }
}

#[derive(Default)]
struct Cutter {
    tokens: Vec<Token>,
    in_quotes: bool,
}

impl Cutter {
    fn prose(&mut self, text: &str) {
        for (number, line) in text.lines().enumerate() {
            if number > 0 {
                self.tokens.push(Token::Stop);
            }
            if is_code(line, number > 0) {
                self.tokens.push(Token::Literal(line.trim_end().into()));
                continue;
            }
            let chunks: Vec<_> = line.split_whitespace().collect();
            for (at, &chunk) in chunks.iter().enumerate() {
                let is_operand = |at| chunks.get(at).is_some_and(|it: &&str| is_operand(it));
                let is_minus = || {
                    is_operand(at.wrapping_sub(1))
                        && is_operand(at + 1)
                        && !are_years(chunks[at - 1], chunks[at + 1])
                };
                match chunk {
                    "-" | "–" if is_minus() => self.tokens.push(Token::Literal("-".into())),
                    "-" | "--" | "–" | "—" => self.tokens.push(Token::Pause),
                    "\"" => self.in_quotes = !self.in_quotes,
                    "``" | "''" | "'" => {}
                    "s" if matches!(chunks.get(at.wrapping_sub(1)), Some(&("'" | "’"))) => {}
                    "'s" | "’s" => self.tokens.push(Token::Word("'s".into())),
                    _ => self.chunk(chunk),
                }
            }
        }
    }

    /// Text between spaces: a core, with punctuation around it.
    fn chunk(&mut self, chunk: &str) {
        let opened = chunk.trim_start_matches(OPENERS);
        let is_mark = |c| [CLOSERS, PAUSES, STOPS].iter().any(|it| it.contains(&c));
        let mut core = opened.trim_end_matches(is_mark);
        // `5!` is a factorial, and `..` a folder.
        let is_factorial = is_operand(core) && opened[core.len()..].starts_with('!');
        if is_factorial || opened == ".." {
            core = opened.trim_end_matches(['?', ',']);
        }
        for mark in chunk[..chunk.len() - opened.len()].chars() {
            self.mark(mark, true);
        }
        self.core(core);
        for mark in opened[core.len()..].chars() {
            self.mark(mark, false);
        }
        if is_label(core) && opened[core.len()..].starts_with(')') {
            self.tokens.push(Token::Label);
        }
    }

    fn mark(&mut self, mark: char, opens: bool) {
        match mark {
            '¿' | '¡' => {}
            '(' | ')' if self.follows_symbol() || !opens && self.has_open_literal() => {
                self.tokens.push(Token::Literal(mark.into()));
            }
            _ if STOPS.contains(&mark) => self.tokens.push(Token::Stop),
            '(' => self.tokens.push(Token::Aside),
            _ if PAUSES.contains(&mark) || mark == ')' => self.tokens.push(Token::Pause),
            _ => self.in_quotes = opens,
        }
    }

    fn follows_symbol(&self) -> bool {
        matches!(self.tokens.last(), Some(Token::Literal(text)) if text.len() == 1)
    }

    /// Whether a bracket is likely to close a formula or a call, as in `(2 + 3)` or `f(x)`.
    fn has_open_literal(&self) -> bool {
        let mut recent = self.tokens.iter().rev().take(2);
        recent.any(|token| matches!(token, Token::Literal(_)))
    }

    fn core(&mut self, core: &str) {
        let core = core.replace('’', "'");
        let is_prose = |part: &str| {
            part.starts_with(char::is_alphabetic)
                && part.chars().all(|c| c.is_alphabetic() || c == '\'')
        };
        if core.is_empty() {
        } else if let Some((sign, digits, unit)) = quantity(&core) {
            self.tokens
                .extend(sign.map(|sign| Token::Word(sign.into())));
            self.tokens.push(Token::Number(digits));
            if !["", "st", "nd", "rd", "th"].contains(&unit) {
                self.tokens.push(Token::Word(unit.into()));
            }
        } else if core
            .split('-')
            .all(|part| is_prose(part) && (part.len() > 1 || !is_operand_chain(&core)))
        {
            let word = if self.in_quotes {
                Token::Quoted
            } else {
                Token::Word
            };
            self.tokens
                .extend(core.split('-').map(|part| word(part.into())));
        } else if is_initials(&core) {
            self.tokens.push(Token::Word(core.replace('.', "")));
        } else if core == "&" || core == "%" {
            self.tokens.push(Token::Word(core));
        } else {
            self.tokens.push(Token::Literal(core));
        }
    }
}

/// In code, every character counts, and so does indentation.
fn is_code(line: &str, starts_a_line: bool) -> bool {
    let is_indented = starts_a_line && line.starts_with([' ', '\t']) && !line.trim().is_empty();
    is_indented || line.contains(['{', '}'])
}

fn is_operand(chunk: &str) -> bool {
    let chunk = chunk.trim_matches(|c: char| !c.is_alphanumeric());
    chunk.chars().count() == 1 || chunk.contains(|c: char| c.is_ascii_digit())
}

fn is_label(core: &str) -> bool {
    let is_numeral = |c: char| c.is_ascii_digit() || "ivxIVX".contains(c);
    core.chars().count() == 1 || (2..=3).contains(&core.len()) && core.chars().all(is_numeral)
}

/// Such as in "1803 - 1880".
fn are_years(from: &str, to: &str) -> bool {
    from.len() == 4 && to.len() == 4 && from < to
}

/// Such as `U.S`.
fn is_initials(core: &str) -> bool {
    core.contains('.')
        && core
            .split('.')
            .all(|part| matches!(part.as_bytes(), [b'A'..=b'Z']))
}

/// Such as `x-y`.
fn is_operand_chain(core: &str) -> bool {
    core.contains('-') && core.split('-').all(is_operand)
}

/// Reads the likes of `$4,000`, `15%`, `50GB` and `3-day` as a currency, digits and a unit.
fn quantity(core: &str) -> Option<(Option<char>, String, &str)> {
    let currency = core.chars().next().filter(|c| "$€£¥".contains(*c));
    let rest = &core[currency.map_or(0, char::len_utf8)..];
    let unit = rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == ',' || c == '.');
    let digits = &rest[..rest.len() - unit.len()];
    let unit = unit
        .strip_prefix('-')
        .filter(|it| it.len() > 1)
        .unwrap_or(unit);
    if !digits.starts_with(|c: char| c.is_ascii_digit())
        || !(unit == "%" || unit.chars().all(char::is_alphabetic))
    {
        return None;
    }
    let in_thousands = digits.split(',').skip(1).all(|group| group.len() == 3);
    // `1,200,300` may as well be three numbers.
    let may_be_list = currency.is_none() && !digits.contains(",0");
    let digits = if in_thousands && !may_be_list {
        digits.replace(',', "")
    } else {
        digits.into()
    };
    Some((currency, digits, unit))
}
