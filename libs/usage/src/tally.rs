//! What has been recorded since the last write. Its size is bounded whatever callers send and
//! however long the database is away: detail gives way, and the grand totals never do.

use std::collections::HashSet;
use std::time::{Duration, UNIX_EPOCH};

use cachecar_core::{Outcome, Record, Reused};
use foldhash::fast::RandomState;

use crate::series::{DAY, MINUTE, OTHER, Series, Table};
use crate::totals::Totals;

const PATH_BYTES: usize = 2_560 << 10;
const SESSION_BYTES: usize = 1_280 << 10;
const MINUTE_BYTES: usize = 512 << 10;
const LOG_BYTES: usize = 2 << 20;
const LOG_BURST: u32 = 2_000;
const LONGEST_NAME: usize = 256;
const MODELS_A_DAY: usize = 500;
/// A made-up model name uses no tokens, so such names cannot crowd out the real ones.
const UNANSWERED_MODELS_A_DAY: usize = 100;

#[derive(Default)]
pub struct Tally {
    pending: Pending,
    models: Models,
    log_rate: u32,
    /// How much of the log's burst is used up.
    log_debt: f64,
    shed: u64,
    unconfirmed: u64,
}

#[derive(Default)]
pub struct Pending {
    pub requests: u64,
    pub paths: Table,
    pub sessions: Table,
    pub minutes: Table,
    pub log: Vec<Record>,
    log_bytes: usize,
}

impl Tally {
    pub fn add(&mut self, mut record: Record) {
        if let Some(model) = storable(&record.model) {
            record.model = model.into();
        }
        if let Some(session) = record.session.as_deref().and_then(storable) {
            record.session = Some(session);
        }
        let is_logged = self.log_admits();
        let since_1970 = record.started.duration_since(UNIX_EPOCH);
        let second = since_1970.unwrap_or_default().as_secs() as i64;
        let day = second - second % DAY;
        let is_named = self.models.admits(day, &record);

        let totals = Totals {
            shed: (!is_logged).into(),
            folded: (!is_named).into(),
            ..Totals::of(&record)
        };
        let mut series = Series::of(&record, day);
        series.session_id = record.session.as_deref().unwrap_or_default();
        if !is_named {
            series.model = OTHER;
        }

        self.unconfirmed += 1;
        let pending = &mut self.pending;
        pending.requests += 1;
        pending.add(second, series, &totals);
        if let Some(Reused { tokens, cost }) = &record.reused {
            // It is saved as a hit's tokens are, though no request hit.
            let part = Series {
                outcome: Outcome::ExactHit.as_str(),
                reason: "partial",
                not_stored: "",
                ..series
            };
            pending.add(second, part, &Totals::amounts(tokens, *cost, (0.0, 0.0)));
        }
        if is_logged {
            let text = series.user_path.len() + series.session_id.len() + record.model.len();
            pending.log_bytes += size_of::<Record>() + text;
            pending.log.push(record);
        }
    }

    fn log_admits(&mut self) -> bool {
        let admits = self.log_rate > 0
            && self.log_debt < f64::from(LOG_BURST.max(self.log_rate))
            && self.pending.log_bytes < LOG_BYTES;
        if admits {
            self.log_debt += 1.0;
        } else {
            self.shed += 1;
        }
        admits
    }

    pub fn set_log_rate(&mut self, rate: u32) {
        self.log_rate = rate;
    }

    /// Credits the log for time that has passed, which keeps the clock off the request path.
    pub fn refill_log(&mut self, elapsed: Duration) {
        let credit = elapsed.as_secs_f64() * f64::from(self.log_rate);
        self.log_debt = (self.log_debt - credit).max(0.0);
    }

    /// Whether to write early, before detail has to give way.
    pub fn is_filling(&self) -> bool {
        self.pending.paths.bytes() > PATH_BYTES / 4
            || self.pending.sessions.bytes() > SESSION_BYTES / 4
            || self.pending.log_bytes > LOG_BYTES / 2
    }

    /// How many requests have been left out of the log since the start.
    pub fn shed(&self) -> u64 {
        self.shed
    }

    /// How many requests are not known to be in the store, taken or not.
    pub fn unconfirmed(&self) -> u64 {
        self.unconfirmed
    }

    pub fn confirm(&mut self, requests: u64) {
        self.unconfirmed -= requests;
    }

    pub fn take(&mut self) -> Option<Pending> {
        (self.pending.requests > 0).then(|| std::mem::take(&mut self.pending))
    }
}

impl Pending {
    fn add(&mut self, second: i64, by_session: Series<&str>, totals: &Totals) {
        let by_path = Series {
            session_id: "",
            ..by_session
        };
        let by_minute = Series {
            starts: second - second % MINUTE,
            user_path: "/",
            reason: "",
            not_stored: "",
            ..by_path
        };
        self.paths.add(PATH_BYTES, &by_path, totals);
        self.minutes.add(MINUTE_BYTES, &by_minute, totals);
        if !by_session.session_id.is_empty() {
            self.sessions.add(SESSION_BYTES, &by_session, totals);
        }
    }
}

/// The models that have totals of their own today. Those rows are kept longest, so their number
/// must not be the callers' choice.
#[derive(Default)]
struct Models {
    day: i64,
    names: HashSet<Box<str>, RandomState>,
}

impl Models {
    fn admits(&mut self, day: i64, record: &Record) -> bool {
        if day > self.day {
            self.day = day;
            self.names.clear();
        }
        let room = match record.tokens.input {
            0 => UNANSWERED_MODELS_A_DAY,
            _ => MODELS_A_DAY,
        };
        let name = &*record.model;
        self.names.contains(name) || self.names.len() < room && self.names.insert(name.into())
    }
}

/// A stand-in for a name that is too long to index or has a NUL, which PostgreSQL refuses.
fn storable(name: &str) -> Option<String> {
    (name.len() > LONGEST_NAME || name.contains('\0'))
        .then(|| name[..name.floor_char_boundary(LONGEST_NAME)].replace('\0', "?"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::record;

    fn requests(table: &Table, keep: impl Fn(&Series<&str>) -> bool) -> i64 {
        let kept = table.iter().filter(|(series, _)| keep(series));
        kept.map(|(_, totals)| totals.requests).sum()
    }

    #[test]
    fn any_flood_is_bounded_and_counted_in_full() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut tally = Tally::default();
        tally.set_log_rate(10_000);
        for minute in 0..30_000 {
            let mut name = || format!("{:01$}", random.u32(..), random.usize(..160));
            tally.add(Record {
                started: UNIX_EPOCH + Duration::from_secs(minute * 10),
                session: Some(name().repeat(4)),
                model: name().repeat(4).into(),
                ..record(&[name(), name(), name()].join("/"))
            });
        }
        let shed = tally.shed() as usize;
        let pending = tally.take().unwrap();
        assert_eq!(pending.log.len() + shed, 30_000);
        assert!(pending.log_bytes < LOG_BYTES + 2_000);
        for (table, budget) in [
            (pending.paths, PATH_BYTES),
            (pending.sessions, SESSION_BYTES),
            (pending.minutes, MINUTE_BYTES),
        ] {
            assert_eq!(requests(&table, |_| true), 30_000);
            assert!(table.bytes() < budget / 2 * 3);
        }
    }

    #[test]
    fn a_flood_of_users_leaves_each_teams_total_exact() {
        let mut tally = Tally::default();
        for user in 0..20_000 {
            tally.add(record(&format!("/team/{}/{user}", user % 4)));
        }
        tally.add(record("/late/comer"));
        let paths = tally.take().unwrap().paths;
        assert_eq!(
            requests(&paths, |it| it.user_path.starts_with("/team/3")),
            5_000
        );
        assert_eq!(requests(&paths, |it| it.user_path == "/late/comer"), 1);
        let folded: i64 = paths.iter().map(|(_, totals)| totals.folded).sum();
        assert_eq!(
            folded,
            requests(&paths, |it| it.user_path.len() == "/team/3".len())
        );
        assert!(folded > 0);
    }

    #[test]
    fn made_up_models_do_not_crowd_out_a_real_one() {
        let mut tally = Tally::default();
        for number in 0..1_000 {
            tally.add(Record {
                model: format!("made-up-{number}").into(),
                tokens: Default::default(),
                ..record("/")
            });
        }
        tally.add(record("/"));
        let paths = tally.take().unwrap().paths;
        assert_eq!(requests(&paths, |it| it.model == "m"), 1);
        assert_eq!(requests(&paths, |it| it.model == OTHER), 900);
    }

    #[test]
    fn the_log_takes_a_burst_and_then_its_rate() {
        let mut tally = Tally::default();
        tally.set_log_rate(200);
        for expected in [2_000, 200] {
            (0..3_000).for_each(|_| tally.add(record("/")));
            assert_eq!(tally.take().unwrap().log.len(), expected);
            tally.refill_log(Duration::from_secs(1));
        }
        assert_eq!(tally.shed(), 3_800);
    }
}
