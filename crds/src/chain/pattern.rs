//! Reads a step's regular expression, the same way for `check`, the operator and the sidecar.

use regex_automata::nfa::thompson;
use regex_syntax::ParserBuilder;
use regex_syntax::hir::Hir;

const LARGEST_AUTOMATON: usize = 4 << 20;

/// The causes do not quote the pattern, which may spell out what it hides.
#[derive(Debug, thiserror::Error)]
pub enum PatternError {
    #[error("not a valid pattern: {cause}, at character {column}")]
    Syntax { cause: String, column: usize },
    #[error("the pattern matches empty text, so it would match everywhere")]
    MatchesEmpty,
    #[error("the pattern is too large; lower its repeat counts, or use [A-Za-z0-9] for \\w")]
    TooLarge,
}

pub fn parse_pattern(pattern: &str, ignore_case: bool) -> Result<Hir, PatternError> {
    let mut parser = ParserBuilder::new().case_insensitive(ignore_case).build();
    let hir = parser.parse(pattern).map_err(|error| {
        let (cause, column) = match error {
            regex_syntax::Error::Parse(it) => (it.kind().to_string(), it.span().start.column),
            regex_syntax::Error::Translate(it) => (it.kind().to_string(), it.span().start.column),
            _ => ("unknown syntax".into(), 1),
        };
        PatternError::Syntax { cause, column }
    })?;
    if hir.properties().minimum_len() == Some(0) {
        return Err(PatternError::MatchesEmpty);
    }
    Ok(hir)
}

pub(super) fn check(pattern: &str, ignore_case: bool) -> Result<(), PatternError> {
    let hir = parse_pattern(pattern, ignore_case)?;
    thompson::Compiler::new()
        .configure(thompson::Config::new().nfa_size_limit(Some(LARGEST_AUTOMATON)))
        .build_from_hir(&hir)
        .map(drop)
        .map_err(|_| PatternError::TooLarge)
}
