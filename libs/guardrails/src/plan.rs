//! The order in which the steps of a team's chain and of the company's chains run.
//!
//! ```text
//! prompt:  company ─ team ─ company again ─ company's system prompts
//! output:  company ─ team ─ team's restore ─ company again ─ company's restore
//! ```
//!
//! The company goes first so that a team's webhook or judge never sees what the company hides, and
//! a team's edit can't disguise what it blocks. It goes again so that nothing is put back.

use std::sync::Arc;

use cachecar_crds::chain::Phase;

use crate::sieve::Rule;
use crate::steps::{Step, Work};

/// One step's turn.
#[derive(Clone)]
pub struct Turn {
    pub step: Arc<Step>,
    pub kind: TurnKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TurnKind {
    First,
    /// A company's step, on what a team's steps have changed.
    Again,
    /// A prompt step puts its values back into the answer.
    Restore,
}

impl Turn {
    pub fn rules(&self) -> &[Rule] {
        match (&self.step.work, self.kind) {
            (_, TurnKind::Restore) => self.step.restore().map_or(&[], std::slice::from_ref),
            (Work::Edit { rules, .. }, _) => rules,
            (Work::Block(rule, _), _) => std::slice::from_ref(rule),
            _ => &[],
        }
    }
}

pub struct Plan {
    pub prompt: Vec<Turn>,
    pub output: Vec<Turn>,
}

impl Plan {
    /// `steps` has each chain's prompt, response and stream steps, the company's chains first.
    pub fn new(steps: &[Arc<Step>]) -> Self {
        let turns = |kind, wanted: &dyn Fn(&Step) -> bool| -> Vec<Turn> {
            let steps = steps.iter().filter(|step| wanted(step)).cloned();
            steps.map(|step| Turn { step, kind }).collect()
        };
        let restores = |is_company_wide| {
            let restores =
                |step: &Step| step.is_company_wide == is_company_wide && step.restore().is_some();
            turns(TurnKind::Restore, &restores).into_iter().rev()
        };
        let of_prompt = |step: &Step| step.phase == Phase::Prompt;
        // These wait for the team's steps, which could otherwise override them.
        let goes_last =
            |step: &Step| step.is_company_wide && matches!(step.work, Work::SystemPrompt(..));

        let mut prompt = turns(TurnKind::First, &|step| of_prompt(step) && !goes_last(step));
        prompt.extend(repeat_company(&prompt));
        prompt.extend(turns(TurnKind::First, &goes_last));

        let mut output = turns(TurnKind::First, &|step| !of_prompt(step));
        output.extend(restores(false));
        output.extend(repeat_company(&output));
        output.extend(restores(true));
        Self { prompt, output }
    }
}

fn repeat_company(turns: &[Turn]) -> Vec<Turn> {
    let steps = || turns.iter().map(|turn| &turn.step);
    let team_edits = steps().any(|step| !step.is_company_wide && step.may_edit());
    steps()
        .filter(|step| team_edits && step.is_company_wide && !step.only_watches())
        .map(|step| Turn {
            step: step.clone(),
            kind: TurnKind::Again,
        })
        .collect()
}
