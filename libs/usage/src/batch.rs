//! One write to the store, as rows.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use cachecar_core::Record;

use crate::series::{Grain, SUBTREE_DEPTH, Series, Table, Totals, ancestor, depth};
use crate::store::Cell;
use crate::tally::Pending;

/// A column's name and type.
pub type Column = (&'static str, &'static str);

const TEXT: &str = "TEXT";
const INTEGER: &str = "BIGINT";
const REAL: &str = "DOUBLE PRECISION";

/// What both the totals and the log say of a request.
const DESCRIPTION: [Column; 10] = [
    ("scope", INTEGER),
    ("starts", INTEGER),
    ("user_path", TEXT),
    ("session_id", TEXT),
    ("model", TEXT),
    ("provider", TEXT),
    ("provider_type", TEXT),
    ("outcome", TEXT),
    ("reason", TEXT),
    ("not_stored", TEXT),
];
const AMOUNTS: [Column; 9] = [
    ("requests", INTEGER),
    ("input_tokens", INTEGER),
    ("output_tokens", INTEGER),
    ("cache_read_tokens", INTEGER),
    ("cache_write_tokens", INTEGER),
    ("input_cost", REAL),
    ("output_cost", REAL),
    ("priced", INTEGER),
    ("unpriced", INTEGER),
];
const TOTALS_ONLY: [Column; 3] = [("grain", INTEGER), ("shed", INTEGER), ("folded", INTEGER)];
const LOG_ONLY: [Column; 7] = [
    ("id", TEXT),
    ("endpoint", TEXT),
    ("status", INTEGER),
    ("streamed", INTEGER),
    ("cache_key", TEXT),
    ("duration_us", INTEGER),
    ("first_chunk_us", INTEGER),
];

/// Where rows go. The SQL is what SQLite and PostgreSQL have in common.
pub struct Destination {
    table: &'static str,
    own_columns: &'static [Column],
    on_conflict: &'static str,
}

pub const TOTALS: Destination = Destination {
    table: "cachecar_usage_totals",
    own_columns: &TOTALS_ONLY,
    on_conflict: "ON CONFLICT (scope, grain, starts, user_path, session_id, model, provider,
            provider_type, outcome, reason, not_stored)
        DO UPDATE SET
            requests = old_row.requests + excluded.requests,
            input_tokens = old_row.input_tokens + excluded.input_tokens,
            output_tokens = old_row.output_tokens + excluded.output_tokens,
            cache_read_tokens = old_row.cache_read_tokens + excluded.cache_read_tokens,
            cache_write_tokens = old_row.cache_write_tokens + excluded.cache_write_tokens,
            input_cost = old_row.input_cost + excluded.input_cost,
            output_cost = old_row.output_cost + excluded.output_cost,
            priced = old_row.priced + excluded.priced,
            unpriced = old_row.unpriced + excluded.unpriced,
            shed = old_row.shed + excluded.shed,
            folded = old_row.folded + excluded.folded",
};

pub const LOG: Destination = Destination {
    table: "cachecar_usage_log",
    own_columns: &LOG_ONLY,
    on_conflict: "ON CONFLICT DO NOTHING",
};

/// Takes a writer, a batch number and the time. It changes no row if the batch is already in, as
/// it is when only the answer to an earlier try was lost.
pub const CLAIM: &str = "INSERT INTO cachecar_usage_writers AS old_row VALUES ($1, $2, $3)
    ON CONFLICT (id) DO UPDATE SET batch = excluded.batch, written = excluded.written
    WHERE old_row.batch < excluded.batch";

impl Destination {
    pub fn columns(&self) -> impl Iterator<Item = &'static Column> {
        DESCRIPTION.iter().chain(&AMOUNTS).chain(self.own_columns)
    }

    /// `rows` is a `VALUES` or a `SELECT` that gives [`Self::columns`].
    pub fn insert(&self, rows: &str) -> String {
        let names: Vec<_> = self.columns().map(|(name, _)| *name).collect();
        let (table, names, on_conflict) = (self.table, names.join(", "), self.on_conflict);
        format!("INSERT INTO {table} AS old_row ({names}) {rows} {on_conflict}")
    }
}

pub struct Batch {
    pub writer: i64,
    pub number: i64,
    pub requests: u64,
    scope: i64,
    tables: [(Grain, Table); 4],
    log: Vec<Record>,
}

impl Batch {
    pub fn new(writer: i64, number: i64, scope: i64, pending: Pending) -> Arc<Self> {
        let mut tables = [
            (Grain::Subtrees, subtrees(&pending.paths)),
            (Grain::Paths, pending.paths),
            (Grain::Sessions, pending.sessions),
            (Grain::Minutes, pending.minutes),
        ];
        // Pods that lock rows in one order cannot deadlock.
        tables.iter_mut().for_each(|(_, table)| table.sort());
        Arc::new(Self {
            writer,
            number,
            requests: pending.requests,
            scope,
            tables,
            log: pending.log,
        })
    }

    /// Rows for [`TOTALS`].
    pub fn totals(&self) -> impl Iterator<Item = Vec<Cell<'_>>> {
        self.tables.iter().flat_map(move |(grain, table)| {
            table.iter().map(move |(series, totals)| {
                let own = [*grain as i64, totals.shed, totals.folded];
                self.row(series, totals, own.map(Cell::from))
            })
        })
    }

    /// Rows for [`LOG`].
    pub fn log(&self) -> impl Iterator<Item = Vec<Cell<'_>>> {
        let micros = |time: Duration| time.as_micros() as i64;
        self.log.iter().enumerate().map(move |(index, record)| {
            let series = Series {
                starts: record.started.duration_since(UNIX_EPOCH).map_or(0, micros),
                user_path: record.user_path.as_str(),
                session_id: record.session.as_deref().unwrap_or_default(),
                model: &record.model,
                provider: &record.provider,
                provider_type: record.provider_type,
                outcome: record.outcome.as_str(),
                reason: record.reason,
                not_stored: record.not_stored.unwrap_or_default(),
            };
            let own = [
                format!("{:016x}-{}-{index}", self.writer, self.number).into(),
                record.route.into(),
                i64::from(record.status).into(),
                i64::from(record.streamed).into(),
                record.key.map_or(Cell::Null, |key| key.to_string().into()),
                micros(record.duration).into(),
                record
                    .first_chunk
                    .map_or(Cell::Null, |it| micros(it).into()),
            ];
            self.row(series, &Totals::of(record), own)
        })
    }

    fn row<'a>(
        &self,
        series: Series<&'a str>,
        totals: &Totals,
        own: impl IntoIterator<Item = Cell<'a>>,
    ) -> Vec<Cell<'a>> {
        let common: [Cell<'a>; DESCRIPTION.len() + AMOUNTS.len()] = [
            self.scope.into(),
            series.starts.into(),
            series.user_path.into(),
            series.session_id.into(),
            series.model.into(),
            series.provider.into(),
            series.provider_type.into(),
            series.outcome.into(),
            series.reason.into(),
            series.not_stored.into(),
            totals.requests.into(),
            totals.input_tokens.into(),
            totals.output_tokens.into(),
            totals.cache_read_tokens.into(),
            totals.cache_write_tokens.into(),
            Cell::Real(totals.input_cost),
            Cell::Real(totals.output_cost),
            totals.priced.into(),
            totals.unpriced.into(),
        ];
        common.into_iter().chain(own).collect()
    }
}

fn subtrees(paths: &Table) -> Table {
    let mut subtrees = Table::default();
    for (mut series, totals) in paths.iter() {
        for depth in (0..=depth(series.user_path).min(SUBTREE_DEPTH)).rev() {
            series.user_path = ancestor(series.user_path, depth);
            subtrees.add_within(usize::MAX, &series, totals);
        }
    }
    subtrees
}
