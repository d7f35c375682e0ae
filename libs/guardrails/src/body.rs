//! Takes a whole JSON body, a prompt or an answer, through a list of turns.

use std::sync::Arc;
use std::time::Instant;

use cachecar_core::json::{Edits, Json, Kind, Node, quote};
use cachecar_core::{Endpoint, Request};
use cachecar_crds::chain::spec::Placement;
use tracing::Instrument;

use crate::plan::{Turn, TurnKind};
use crate::run::{Fault, Run, Stop};
use crate::sieve::{self, Edit, Pass};
use crate::steps::{Opinion, Step, Work, system_prompt};
use crate::texts::{Place, Text, Texts};

/// Past this size, other requests get the thread between one step and the next.
const LARGE: usize = 256 << 10;

pub struct Body<'a> {
    request: &'a Request,
    original: &'a Json,
    /// The app's own body, which differs from `original` for a backup target's chain.
    sent: &'a Json,
    edited: Option<Json>,
    is_answer: bool,
    /// Whether a team's step has changed the body since the company's steps saw it.
    has_team_edits: bool,
}

impl<'a> Body<'a> {
    pub fn prompt(request: &'a Request, sent: Option<&'a Json>) -> Self {
        Self {
            request,
            sent: sent.unwrap_or(&request.body),
            original: &request.body,
            edited: None,
            is_answer: false,
            has_team_edits: false,
        }
    }

    pub fn answer(request: &'a Request, answer: &'a Json) -> Self {
        Self {
            original: answer,
            is_answer: true,
            ..Self::prompt(request, None)
        }
    }

    /// Returns the body as the turns left it, if they changed it.
    pub async fn check(mut self, run: &mut Run, turns: &[Turn]) -> Result<Option<Json>, Stop> {
        // Steps with rules share one walk of the body, and one rewrite of it.
        let share = |a: &Turn, b: &Turn| !a.rules().is_empty() && !b.rules().is_empty();
        for group in turns.chunk_by(share) {
            let turn = &group[0];
            if !turn.rules().is_empty() {
                self.apply_rules(run, group).await?;
            } else if turn.kind != TurnKind::Again || self.has_team_edits {
                let (step, span) = (&turn.step, turn.step.span());
                let outcome = match &step.work {
                    Work::SystemPrompt(content, placement) => {
                        self.set_system_prompt(run, step, content, *placement)
                    }
                    _ => {
                        Box::pin(self.consult(run, step))
                            .instrument(span.clone())
                            .await
                    }
                };
                run.close_span(&span, step);
                outcome?;
            }
        }
        Ok(self.edited)
    }

    fn json(&self) -> &Json {
        self.edited.as_ref().unwrap_or(self.original)
    }

    fn replace(&mut self, step: &Step, json: Json) {
        self.has_team_edits |= !step.is_company_wide;
        self.edited = Some(json);
    }

    async fn apply_rules(&mut self, run: &mut Run, turns: &[Turn]) -> Result<(), Stop> {
        let json = self.edited.as_ref().unwrap_or(self.original);
        let mut found = Texts::of(json.root(), self.is_answer);
        let mut editor = None;
        for turn in turns {
            if turn.kind == TurnKind::Again && !self.has_team_edits {
                continue;
            }
            let span = turn.step.span();
            let has_edited = apply_turn(run, turn, &mut found.texts);
            run.close_span(&span, &turn.step);
            if has_edited? {
                self.has_team_edits |= !turn.step.is_company_wide;
                editor = Some(&turn.step);
            }
            if json.bytes().len() > LARGE {
                tokio::task::yield_now().await;
            }
        }
        let Some(editor) = editor else {
            return Ok(());
        };
        match write_back(json, &found).into_json() {
            Ok(json) => self.edited = Some(json),
            // Every edit so far would be lost with this one, so no `onError` can allow it.
            Err(_) => return Err(run.refuse(editor, Fault::NamesCollide)),
        }
        Ok(())
    }

    fn set_system_prompt(
        &mut self,
        run: &mut Run,
        step: &Step,
        content: &str,
        placement: Placement,
    ) -> Result<(), Stop> {
        let endpoint = self.request.endpoint;
        let now = system_prompt::read(endpoint, self.json());
        let app_has_one = || !system_prompt::read(endpoint, self.sent).is_empty();
        // The text may be there already, when this is a backup target's chain.
        let leads = now.first().is_some_and(|it| it.starts_with(content));
        let stays = match (placement, step.is_company_wide) {
            (Placement::Override, _) | (Placement::Prepend, false) => false,
            (Placement::Prepend, true) => leads,
            // Another chain's prompt does not stand in for this one's.
            (Placement::IfAbsent, true) => leads || app_has_one(),
            (Placement::IfAbsent, false) => {
                leads || app_has_one() || now != system_prompt::read(endpoint, self.original)
            }
        };
        if stays || !endpoint.generates() {
            return Ok(());
        }
        run.count(step, "system_prompt");
        if !step.is_audit {
            match system_prompt::write(endpoint, self.json(), content, placement) {
                Ok(json) => self.replace(step, json),
                Err(_) => run.fail(step, Fault::Unreadable)?,
            }
        }
        Ok(())
    }

    async fn consult(&mut self, run: &mut Run, step: &Arc<Step>) -> Result<(), Stop> {
        let asking = tokio::time::timeout(step.timeout, self.ask(run, step));
        let opinion = match asking.await.unwrap_or(Err(Fault::Timeout)) {
            Ok(opinion) => opinion,
            Err(fault) => return run.fail(step, fault),
        };
        run.reached(step);
        if opinion.forbids_storing && !step.is_audit {
            run.veto_cache();
        }
        let body = opinion.body.filter(|it| it.bytes() != self.json().bytes());
        match &opinion.objection {
            Some(objection) => run.object(step, objection)?,
            None if body.is_none() => run.count(step, "allow"),
            None => {}
        }
        if let Some(body) = body {
            run.count(step, "replace");
            if !step.is_audit {
                self.replace(step, body);
            }
        }
        Ok(())
    }

    async fn ask(&self, run: &Run, step: &Step) -> Result<Opinion, Fault> {
        let (services, request, json) = (&run.services, self.request, self.json());
        match &step.work {
            Work::Judge(judge, objection) => {
                let allows = judge.allows(&*services.models, request, json, self.is_answer);
                Ok(Opinion {
                    objection: (!allows.await?).then(|| objection.clone()),
                    ..Opinion::default()
                })
            }
            Work::Webhook(webhook) => {
                let opinion = webhook
                    .ask(&services.http, step.phase, request, json)
                    .await?;
                if let Some(body) = &opinion.body {
                    self.check_form(body).map_err(Fault::BadReply)?;
                }
                Ok(opinion)
            }
            _ => Ok(Opinion::default()),
        }
    }

    /// Whether a webhook's body can take this one's place.
    fn check_form(&self, body: &Json) -> Result<(), &'static str> {
        let request = self.request;
        if self.is_answer {
            let list = match request.endpoint {
                Endpoint::Chat => "choices",
                Endpoint::Responses => "output",
                _ => "content",
            };
            let list = body.root().get(list).filter(|it| it.kind() == Kind::Array);
            let fits = list.is_some_and(|it| it.items().all(|it| it.kind() == Kind::Object));
            return fits
                .then_some(())
                .ok_or("`body` is not an answer of this endpoint");
        }
        let edited = Request::parse(request.endpoint, body.bytes().clone()).ok();
        let edited = edited
            .filter(|edited| crate::chain::check_spelling(edited).is_ok() && !has_token_ids(edited))
            .ok_or("`body` is not a request that can be checked")?;
        // The model has already chosen the workflow, and so this chain.
        let is_same_call =
            edited.model() == request.model() && edited.streams() == request.streams();
        is_same_call
            .then_some(())
            .ok_or("`body` may not change `model` or `stream`")
    }
}

pub fn has_token_ids(request: &Request) -> bool {
    let is_ids = |item: Node<'_>| matches!(item.kind(), Kind::Number | Kind::Array);
    request.endpoint == Endpoint::Embeddings && request.fields().list("input").any(is_ids)
}

/// Applies a turn's rules to whole texts. Returns whether it changed any.
pub fn apply_turn(run: &mut Run, turn: &Turn, texts: &mut [Text<'_>]) -> Result<bool, Stop> {
    let deadline = Instant::now() + turn.step.timeout;
    if turn.kind == TurnKind::First
        && let Some(restore) = turn.step.restore()
    {
        for text in &*texts {
            let mut from = 0;
            while let Some(written) = restore.finder.find(&text.value, from) {
                from = written.end;
                run.vault.reserve(&text.value[written]);
            }
        }
    }

    let mut has_edited = false;
    for rule in turn.rules() {
        let mut pass = run.pass(turn, rule, deadline);
        for text in &mut *texts {
            pass.is_echo = text.place == Place::Echo;
            if let Some(edited) = sieve::rewrite(&mut pass, &text.value) {
                text.value = edited.into();
            }
        }
        let mut parts: Vec<_> = texts.iter_mut().filter(|it| it.list.is_some()).collect();
        for parts in parts.chunk_by_mut(|a, b| a.list == b.list) {
            rewrite_across(&mut pass, parts);
        }
        pass.check_clock();
        let (edited, halt) = (pass.has_edited, pass.halt);
        has_edited |= edited;
        run.conclude(turn, edited, halt)?;
        if halt.is_some() {
            break;
        }
    }
    Ok(has_edited)
}

/// Catches what is split between content parts. The replacement goes where the match begins.
fn rewrite_across(pass: &mut Pass<'_>, parts: &mut [&mut Text<'_>]) {
    let [first, _, ..] = parts else { return };
    pass.is_echo = first.place == Place::Echo;
    let joined: String = parts.iter().map(|part| &*part.value).collect();
    let edits = pass.edits(&joined);
    let (mut rest, mut start) = (&edits[..], 0);
    for part in parts {
        let end = start + part.value.len();
        rest = &rest[rest.partition_point(|(range, _)| range.end <= start)..];
        let clip = |(range, replacement): &Edit| {
            let written = if range.start >= start {
                replacement
            } else {
                ""
            };
            (
                range.start.max(start) - start..range.end.min(end) - start,
                written.into(),
            )
        };
        let own = rest.iter().take_while(|(range, _)| range.start < end);
        let own: Vec<Edit> = own.map(clip).collect();
        if !own.is_empty() {
            part.value = sieve::apply(&part.value, &own).into();
        }
        start = end;
    }
}

/// The edits that put changed texts into their body, and take its token lists out.
pub fn write_back<'a>(json: &'a Json, found: &Texts<'a>) -> Edits<'a> {
    let mut edits = Edits::new(json);
    for &list in &found.token_lists {
        let is_array = list.kind() == Kind::Array;
        edits.replace(list, if is_array { "[]" } else { "null" });
    }
    let mut lists = found.token_lists.iter().map(|list| list.span()).peekable();
    for Text { node, value, .. } in &found.texts {
        let at = node.span().start;
        while lists.next_if(|list| list.end <= at).is_some() {}
        let is_dropped = lists.peek().is_some_and(|list| list.contains(&at));
        let is_same = match node.as_str() {
            Some(old) => old == *value,
            None => node.raw() == value.as_bytes(),
        };
        if !is_dropped && !is_same {
            edits.replace(*node, quote(value));
        }
    }
    edits
}
