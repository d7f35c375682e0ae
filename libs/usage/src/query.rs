//! Turns a filter into SQL, and reads the rows.

use std::sync::Arc;

use cachecar_core::UserPath;
use cachecar_crds::spec::usage::Pricing;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::filter::{CacheMode, Filter};
use crate::series::{DAY, Grain, OWN_CALL, SUBTREE_DEPTH};
use crate::settings::Settings;
use crate::store::{Error, Sql};

const IS_HIT: &str = "outcome IN ('exact_hit', 'semantic_hit')";
const USED_TOKENS: &str = "requests + own_calls > 0 AND input_tokens + output_tokens > 0";
/// Counting a fleet's whole log would take minutes.
const COUNTED_AHEAD: u64 = 100_000;
const SEARCHED: &str = "id || ' ' || model || ' ' || provider || ' ' || user_path || ' ' ||
    session_id || ' ' || endpoint || ' ' || coalesce(cache_key, '')";

/// What rows are summed by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum By {
    Nothing,
    Time,
    Model,
    Path,
    Session,
    Reason,
}

impl By {
    fn columns(self) -> &'static str {
        match self {
            Self::Nothing => "scope",
            Self::Time => "starts",
            Self::Model => "model, provider, provider_type",
            Self::Path => "user_path",
            Self::Session => "session_id, user_path",
            Self::Reason => "outcome, reason, not_stored",
        }
    }
}

/// A group of totals or an entry of the log. What a query did not select is empty.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Row {
    pub starts: i64,
    pub user_path: String,
    pub session_id: String,
    pub model: String,
    pub provider: String,
    pub provider_type: String,
    pub outcome: String,
    pub reason: String,
    pub not_stored: String,
    #[serde(flatten)]
    pub sums: Sums,
}

/// Of all the requests; `saved_*` is the part that falls to hits, and `spent_*` the rest.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Sums {
    pub requests: i64,
    pub own_calls: i64,
    pub exact_hits: i64,
    pub semantic_hits: i64,
    pub input_tokens: i64,
    pub output_tokens: i64,
    pub cache_read_tokens: i64,
    pub cache_write_tokens: i64,
    pub cache_write_1h_tokens: i64,
    pub input_cost: f64,
    pub output_cost: f64,
    pub spent_input_cost: f64,
    pub spent_output_cost: f64,
    pub saved_cost: f64,
    pub saved_tokens: i64,
    pub own_call_cost: f64,
    pub own_calls_priced: i64,
    pub prompt_cache_saving: f64,
    pub estimated: i64,
    pub priced: i64,
    pub unpriced: i64,
    pub shed: i64,
    pub folded: i64,
}

#[derive(Deserialize)]
pub struct LogRow {
    pub id: String,
    pub endpoint: String,
    pub status: u16,
    pub streamed: u8,
    pub cache_key: Option<String>,
    pub duration_us: i64,
    pub first_chunk_us: Option<i64>,
    pub reused_tokens: i64,
    #[serde(flatten)]
    pub row: Row,
}

pub struct Page<T> {
    pub rows: Vec<T>,
    pub total: u64,
}

/// One question to the store.
pub struct Query {
    pub settings: Arc<Settings>,
    pub filter: Filter,
    pub now: i64,
}

impl Query {
    pub async fn sum(&self) -> Result<Sums, Error> {
        let row = self.groups(By::Nothing).await?.pop();
        Ok(row.unwrap_or_default().sums)
    }

    /// Every group, in the order of what it is grouped by.
    pub async fn groups(&self, by: By) -> Result<Vec<Row>, Error> {
        let order = by.columns();
        let sql = self.grouped(by).wrap(|it| format!("{it} ORDER BY {order}"));
        self.settings.store.query(sql).await
    }

    /// Some of the groups: the latest sessions, and otherwise the busiest.
    pub async fn page_of_groups(&self, by: By, limit: u32) -> Result<Page<Row>, Error> {
        let latest = if by == By::Session {
            "max(starts) DESC,"
        } else {
            ""
        };
        let order = format!("{latest} sum(requests) DESC, {}", by.columns());
        self.page(self.grouped(by), &order, limit).await
    }

    /// Newest first.
    pub async fn page_of_log(&self, limit: u32) -> Result<Page<LogRow>, Error> {
        let oldest = self.settings.retention.oldest_entry(self.now);
        let from = self.filter.first_day.max(oldest) * 1_000_000;
        let until = (self.filter.last_day + DAY) * 1_000_000;
        let mut sql = Sql::default();
        let mut conditions = self.conditions(&mut sql, false);
        if let Some(text) = &self.filter.search {
            let literal = text
                .replace('!', "!!")
                .replace('%', "!%")
                .replace('_', "!_");
            let pattern = sql.bind(format!("%{}%", literal.to_ascii_lowercase()));
            conditions += &format!(" AND lower({SEARCHED}) LIKE {pattern} ESCAPE '!'");
        }
        let [input, output, saving, priced] = self.money();
        sql.text = format!(
            "SELECT id, starts, endpoint, status, streamed, cache_key, duration_us, first_chunk_us,
                user_path, session_id, model, provider, provider_type, outcome, reason, not_stored,
                requests, own_calls, estimated, input_tokens, output_tokens, reused_tokens,
                cache_read_tokens, cache_write_tokens, cache_write_1h_tokens,
                {input} AS input_cost, {output} AS output_cost,
                {saving} AS prompt_cache_saving, {priced} AS priced
            FROM cachecar_usage_log
            WHERE starts >= {from} AND starts < {until} AND {conditions}"
        );
        self.page(sql, "starts DESC, id DESC", limit).await
    }

    async fn page<T>(&self, all: Sql, order: &str, limit: u32) -> Result<Page<T>, Error>
    where
        T: DeserializeOwned + Send + 'static,
    {
        #[derive(Deserialize)]
        struct Count {
            total: u64,
        }

        let (store, offset) = (&self.settings.store, u64::from(self.filter.offset));
        let some = all.wrap(|it| format!("{it} ORDER BY {order} LIMIT {limit} OFFSET {offset}"));
        let rows: Vec<T> = store.query(some).await?;
        let mut total = offset + rows.len() as u64;
        if rows.len() == limit as usize || rows.is_empty() && offset > 0 {
            let most = offset + COUNTED_AHEAD;
            let count = all
                .wrap(|it| format!("SELECT count(*) AS total FROM ({it} LIMIT {most}) AS found"));
            total = store
                .query(count)
                .await?
                .pop()
                .map_or(0, |it: Count| it.total);
        }
        Ok(Page { rows, total })
    }

    /// The coarsest totals that can answer.
    fn grain(&self, by: By) -> Grain {
        if by == By::Session || self.filter.session_id.is_some() {
            Grain::Sessions
        } else if by == By::Time && self.filter.interval.is_within_a_day() {
            Grain::Minutes
        } else if by == By::Path || UserPath::depth_of(self.filter.path()) > SUBTREE_DEPTH {
            Grain::Paths
        } else {
            Grain::Subtrees
        }
    }

    fn grouped(&self, by: By) -> Sql {
        let grain = self.grain(by);
        let oldest = self.settings.retention.oldest_day(grain, self.now);
        let first = self.filter.first_day.max(oldest);
        let last = self.filter.last_day.min(self.now + DAY);
        let when = if grain == Grain::Minutes || first > last {
            format!("starts >= {first} AND starts < {}", last + DAY)
        } else {
            // With each day named, the index can seek to the user path within it.
            let days = (first..=last).step_by(DAY as usize);
            let days: Vec<_> = days.map(|day| day.to_string()).collect();
            format!("starts IN ({})", days.join(", "))
        };
        let mut sql = Sql::default();
        let conditions = self.conditions(&mut sql, grain == Grain::Subtrees);
        let (columns, grain) = (by.columns(), grain as i64);
        let [input, output, saving, priced] = self.money();
        sql.text = format!(
            "SELECT {columns},
                sum(requests) AS requests,
                sum(own_calls) AS own_calls,
                sum(CASE WHEN outcome = 'exact_hit' THEN requests ELSE 0 END) AS exact_hits,
                sum(CASE WHEN outcome = 'semantic_hit' THEN requests ELSE 0 END) AS semantic_hits,
                sum(input_tokens) AS input_tokens,
                sum(output_tokens) AS output_tokens,
                sum(cache_read_tokens) AS cache_read_tokens,
                sum(cache_write_tokens) AS cache_write_tokens,
                sum(cache_write_1h_tokens) AS cache_write_1h_tokens,
                sum({input}) AS input_cost,
                sum({output}) AS output_cost,
                sum(CASE WHEN {IS_HIT} THEN 0 ELSE {input} END) AS spent_input_cost,
                sum(CASE WHEN {IS_HIT} THEN 0 ELSE {output} END) AS spent_output_cost,
                sum(CASE WHEN {IS_HIT} THEN {input} + {output} ELSE 0 END) AS saved_cost,
                sum(CASE WHEN {IS_HIT} THEN input_tokens + output_tokens ELSE 0 END) AS saved_tokens,
                sum(CASE WHEN outcome = '{OWN_CALL}' THEN {input} + {output} ELSE 0 END) AS own_call_cost,
                sum(CASE WHEN outcome = '{OWN_CALL}' THEN {priced} ELSE 0 END) AS own_calls_priced,
                sum({saving}) AS prompt_cache_saving,
                sum({priced}) AS priced,
                sum(unpriced + CASE WHEN {USED_TOKENS} THEN priced + listed_priced - {priced} ELSE 0 END) AS unpriced,
                sum(estimated) AS estimated,
                sum(shed) AS shed,
                sum(folded) AS folded
            FROM cachecar_usage_totals WHERE grain = {grain} AND {when} AND {conditions}
            GROUP BY {columns}"
        );
        sql
    }

    /// The columns of money, without what may be in another currency than the config's.
    fn money(&self) -> [String; 4] {
        ["input_cost", "output_cost", "prompt_cache_saving", "priced"].map(|column| {
            match self.settings.pricing {
                Pricing::Own => column.into(),
                Pricing::Listed => format!("listed_{column}"),
                Pricing::Both => format!("({column} + listed_{column})"),
            }
        })
    }

    /// `of_subtrees`: each row already holds all that lies below its path.
    fn conditions(&self, sql: &mut Sql, of_subtrees: bool) -> String {
        let filter = &self.filter;
        let mut all = vec![format!("scope = {}", self.settings.scope_id())];
        if of_subtrees {
            all.push(format!("user_path = {}", sql.bind(filter.path())));
        } else if filter.path() != "/" {
            // `0` is the character after `/`. The last test leaves out siblings such as `/a-b`.
            let path = sql.bind(filter.path());
            all.push(format!(
                "user_path >= {path} AND user_path < {path} || '0'
                AND (user_path = {path} OR user_path > {path} || '/')"
            ));
        }
        for (column, value) in [("model", &filter.model), ("session_id", &filter.session_id)] {
            all.extend(
                value
                    .iter()
                    .map(|it| format!("{column} = {}", sql.bind(it))),
            );
        }
        if let Some(provider) = &filter.provider {
            // A provider may be named after a type that others have too.
            let is_name = self.settings.provider_names.contains(provider);
            let columns = if is_name {
                "provider"
            } else {
                "provider, provider_type"
            };
            all.push(format!("{} IN ({columns})", sql.bind(provider)));
        }
        match filter.cache_mode {
            CacheMode::Uncached => all.push(format!("NOT {IS_HIT}")),
            CacheMode::Cached => all.push(IS_HIT.into()),
            CacheMode::All => {}
        }
        all.join(" AND ")
    }
}
