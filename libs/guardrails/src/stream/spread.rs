//! Cuts an edited text where the original was cut, so that the pieces with no edit stay as they are.

/// How much of the original must follow unchanged to show where an edit has ended.
const ANCHOR: usize = 8;
/// How far an edit is followed, in pieces and in bytes. Past that, one piece takes all of it.
const MOST_PIECES: usize = 64;
const LONGEST: usize = 1024;

/// One text for each of `old`. Together they are `new`.
pub fn spread<'a>(old: &[&str], new: &'a str) -> Vec<&'a str> {
    let mut pieces = vec![""; old.len()];
    let (mut start, mut end, mut rest) = (0, old.len(), new);
    // The end first: the piece in which a match begins then takes its replacement.
    while end > 1 && rest.ends_with(old[end - 1]) {
        end -= 1;
        (rest, pieces[end]) = rest.split_at(rest.len() - old[end].len());
    }
    while start + 1 < end {
        let (taken, next) = match rest.starts_with(old[start]) {
            true => (old[start].len(), start + 1),
            false => past_edit(&old[..end], start, rest).unwrap_or((rest.len(), end)),
        };
        (pieces[start], rest) = rest.split_at(taken);
        start = next;
    }
    if let Some(last) = pieces[..end].get_mut(start) {
        *last = rest;
    }
    pieces
}

/// Where in `rest` the original goes on after an edit in the piece `start`, and with which piece.
fn past_edit(old: &[&str], start: usize, rest: &str) -> Option<(usize, usize)> {
    let near = &rest[..rest.floor_char_boundary(LONGEST)];
    (start + 1..old.len().min(start + MOST_PIECES)).find_map(|next| {
        let letters = old[next..].iter().flat_map(|piece| piece.chars());
        let anchor: String = letters.take(ANCHOR).collect();
        Some((near.find(&anchor)?, next))
    })
}

#[cfg(test)]
mod tests {
    use super::spread;
    use crate::testing::{jumble, split};

    #[test]
    fn pieces_with_no_edit_stay_as_they_are() {
        let old = [
            "Mail ",
            "jo@",
            "example.com",
            " or else write",
            " to ",
            "al@x.org",
            ".",
        ];
        assert_eq!(
            spread(&old, "Mail [EMAIL] or else write to [EMAIL]."),
            [
                "Mail ",
                "[EMAIL]",
                "",
                " or else write",
                " to ",
                "[EMAIL]",
                "."
            ]
        );
    }

    #[test]
    fn the_pieces_always_add_up_to_the_new_text() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..5000 {
            let [old, new] = [(); 2].map(|()| jumble(&mut random, &["a", "b", "é", "aaaa"], 12));
            let old = "a".to_owned() + &old;
            let pieces = split(&mut random, &old, 4);
            assert_eq!(spread(&pieces, &new).concat(), new, "{pieces:?}");
            assert_eq!(spread(&pieces, &old), pieces);
        }
    }
}
