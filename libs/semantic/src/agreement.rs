//! How strongly a question's neighbours speak for the nearest one's answer. It knows no language.

use std::collections::HashSet;

use unicode_segmentation::UnicodeSegmentation;

use crate::record::Neighbour;

/// The least similarity of a neighbour that has a say, and of the one whose answer is served.
pub const LEAST_FOR_A_SAY: f32 = 0.5;
pub const LEAST_FOR_NEAREST: f32 = 0.7;
pub const LEVELS: usize = 41;

/// How many of the nearest must agree.
const QUORUM: usize = 3;
/// A neighbour's say grows e-fold with each such step in similarity.
const STEP: f32 = 0.08;
const LEVELS_PER_E_FOLD: f32 = 6.0;
/// Two questions look alike if each has at most this many words of its own, or a quarter of all.
const FEW_WORDS: usize = 2;

/// The odds of the nearest answer against all others, on a log scale. What a level is worth, only
/// the partition's checks can say. `neighbours` has the nearest first, and is `full` if the store
/// may have held more back.
pub fn level(question: &str, neighbours: &[Neighbour], full: bool) -> Option<usize> {
    let gist = neighbours.first()?.gist?;
    let agrees = |it: &&Neighbour| it.gist == Some(gist);
    let run: Vec<_> = neighbours.iter().take_while(agrees).collect();
    if run.len() < QUORUM
        || !have_the_same_numbers(question, &run[0].question)
        || is_a_look_alike(question, &run)
    {
        return None;
    }
    let say = |score: f32| (score / STEP).exp();
    let total = |side| {
        let on_side = neighbours.iter().filter(|it| agrees(it) == side);
        on_side.map(|it| say(it.score)).sum::<f32>()
    };
    // The first neighbour out of sight is taken to disagree.
    let horizon = neighbours.last().filter(|_| full);
    let unseen = say(horizon.map_or(LEAST_FOR_A_SAY, |it| it.score));
    let odds = total(true) / (total(false) + unseen);
    Some(((odds.ln() * LEVELS_PER_E_FOLD) as usize).min(LEVELS - 1))
}

pub fn have_the_same_numbers(a: &str, b: &str) -> bool {
    let numbers = |text| {
        let words = UnicodeSegmentation::unicode_words(text);
        words.filter(|word| word.contains(char::is_numeric))
    };
    numbers(a).eq(numbers(b))
}

/// "Unblock my PIN" sits among many a "block my PIN", and is too rare to move any average. So a
/// small change to a stored question must be one that the run has shown to be harmless.
fn is_a_look_alike(question: &str, run: &[&Neighbour]) -> bool {
    let asked = words(question);
    let stored: Vec<_> = run.iter().map(|it| words(&it.question)).collect();
    let holders = |word: &String| stored.iter().filter(|it| it.contains(word)).count();
    let few = FEW_WORDS.max(asked.len() / 4);
    stored.iter().any(
        |other| match (only_in(&asked, other), only_in(other, &asked)) {
            (added, dropped) if added.len().max(dropped.len()) > few => false,
            (added, _) if !added.is_empty() => added.into_iter().any(|it| holders(it) == 0),
            (_, dropped) if !dropped.is_empty() => {
                dropped.into_iter().any(|it| holders(it) == stored.len())
            }
            _ => *other != asked,
        },
    )
}

fn words(text: &str) -> Vec<String> {
    text.unicode_words().map(str::to_lowercase).collect()
}

fn only_in<'a>(words: &'a [String], others: &[String]) -> HashSet<&'a String> {
    let others: HashSet<_> = others.iter().collect();
    words.iter().filter(|it| !others.contains(it)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Gist;

    const BLOCKING: [&str; 3] = [
        "Block my PIN now",
        "Could somebody put a block on the PIN",
        "I would like the PIN to be frozen now",
    ];

    fn level_of(question: &str, stored: &[(&str, &str, f32)]) -> Option<usize> {
        let neighbours = stored.iter().map(|&(question, answer, score)| Neighbour {
            question: question.into(),
            gist: Gist::of(answer),
            score,
        });
        level(question, &neighbours.collect::<Vec<_>>(), false)
    }

    #[test]
    fn a_rival_counts_for_more_the_nearer_it_is() {
        let beside = |rival: f32| {
            let mut stored = BLOCKING.map(|it| (it, "block", 0.9)).to_vec();
            stored.push(("Where is my card?", "track", rival));
            stored.sort_by(|a, b| b.2.total_cmp(&a.2));
            level_of("Stop anyone from using that code", &stored)
        };
        assert!(beside(0.6) > beside(0.85));
        assert!(beside(0.85).is_some());
        assert_eq!(beside(0.95), None);
    }

    #[test]
    fn a_small_change_must_have_been_seen_to_be_harmless() {
        let stored = BLOCKING.map(|it| (it, "block", 0.9));
        for (question, has_level) in [
            ("block my pin now!", true),
            ("Block the PIN now", true),
            ("Block my PIN", true),
            ("Unblock my PIN now", false),
            ("Don't block my PIN now", false),
            ("Block my now", false),
            ("My PIN now block", false),
            ("Stop anyone from using the code 1234 again", false),
        ] {
            let level = level_of(question, &stored);
            assert_eq!(level.is_some(), has_level, "{question}");
        }
    }

    #[test]
    fn a_language_with_no_spaces_has_look_alikes_too() {
        let stored = ["如何打开蓝牙", "怎么打开蓝牙", "请帮我把蓝牙打开"].map(|it| (it, "on", 0.9));
        assert!(level_of("怎么把蓝牙打开", &stored).is_some());
        assert_eq!(level_of("如何关闭蓝牙", &stored), None);
    }

    #[test]
    fn answers_with_no_text_never_agree() {
        assert_eq!(
            level_of(BLOCKING[0], &BLOCKING.map(|it| (it, " ", 0.9))),
            None
        );
    }
}
