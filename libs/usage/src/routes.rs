//! The usage routes.

use axum::Router;
use axum::extract::{RawQuery, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use bytes::Bytes;
use cachecar_core::{ApiError, UserPath};
use cachecar_wire::Api;
use jiff::Timestamp;
use serde::Serializer;
use serde_json::{Value, json};

use crate::Ledger;
use crate::filter::{CacheMode, Filter, Interval, wrong};
use crate::query::{By, Query};
use crate::report::{self, merge};
use crate::series::DAY;
use crate::store::{Error, within_deadline};

const DEFAULT_PAGE: u32 = 50;
const LONGEST_PAGE: u32 = 200;
const LONGEST_LIST: u32 = 5_000;
const OWN_DAYS: i64 = 365;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Report {
    Overview,
    Reasons,
    Summary,
    Daily,
    Models,
    UserPaths,
    Sessions,
    Log,
}

const ROUTES: [(&str, Report); 8] = [
    ("/admin/cache/overview", Report::Overview),
    ("/admin/cache/reasons", Report::Reasons),
    ("/admin/usage/summary", Report::Summary),
    ("/admin/usage/daily", Report::Daily),
    ("/admin/usage/models", Report::Models),
    ("/admin/usage/user-paths", Report::UserPaths),
    ("/admin/usage/sessions", Report::Sessions),
    ("/admin/usage/log", Report::Log),
];

impl Ledger {
    /// They check no key.
    pub fn admin_routes(&self) -> Router {
        let routes = ROUTES.into_iter().fold(Router::new(), |all, (path, report)| {
            let serve = move |State(ledger): State<Self>, RawQuery(query): RawQuery| async move {
                let answer = ledger.serve(report, query.as_deref()).await;
                answer.unwrap_or_else(|error| refusal(&error))
            };
            all.route(path, get(serve))
        });
        routes.with_state(self.clone())
    }

    /// The body of `GET /v1/usage`, for a caller at `subtree`.
    pub async fn own_usage(
        &self,
        subtree: &UserPath,
        query: Option<&str>,
    ) -> Result<Bytes, ApiError> {
        let mut query = self.prepare(Report::Summary, query)?;
        let filter = &mut query.filter;
        if !filter
            .user_path
            .get_or_insert_with(|| subtree.clone())
            .is_within(subtree)
        {
            let message = format!("`user_path` must lie within the caller's own, {subtree}");
            let error = ApiError::new(StatusCode::FORBIDDEN, "user_path_forbidden", message);
            return Err(error.with_param("user_path"));
        }
        if filter.last_day - filter.first_day >= OWN_DAYS * DAY {
            return Err(wrong(
                "days",
                &format!("or the dates must span at most {OWN_DAYS} days"),
            ));
        }
        let sums = self.read(&query, query.sum()).await?;
        let dates = json!({
            "start_date": Interval::Daily.label(query.filter.first_day),
            "end_date": Interval::Daily.label(query.filter.last_day),
        });
        let body = json!({
            "user_path": query.filter.path(),
            "server_time": Timestamp::from_second(query.now).ok(),
            "scope": query.settings.store.reach(),
            "currency": query.settings.currency,
            "usage": merge([dates, report::summary(&sums)]),
            // GoModel's clients read these. cachecar enforces neither.
            "budgets": [],
            "rate_limits": [],
        });
        Ok(body.to_string().into())
    }

    async fn serve(&self, report: Report, query: Option<&str>) -> Result<Response, ApiError> {
        let query = self.prepare(report, query)?;
        self.read(&query, answer(report, &query)).await
    }

    fn prepare(&self, report: Report, query: Option<&str>) -> Result<Query, ApiError> {
        let now = Timestamp::now().as_second();
        let filter = Filter::parse(query.unwrap_or_default(), now)?;
        if filter.search.is_some() && report != Report::Log {
            return Err(wrong("search", "is only for the log"));
        }
        let filter = match report {
            Report::Overview => filter.with_mode(CacheMode::Cached),
            Report::Reasons | Report::Sessions => filter.with_mode(CacheMode::All),
            _ => filter,
        };
        let settings = self
            .settings()
            .ok_or_else(|| unavailable("no config has loaded"))?;
        Ok(Query {
            settings,
            filter,
            now,
        })
    }

    async fn read<T>(
        &self,
        query: &Query,
        read: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, ApiError> {
        let fresh = async {
            self.catch_up(&query.settings).await;
            read.await
        };
        within_deadline(fresh).await.map_err(unavailable)
    }
}

async fn answer(report: Report, query: &Query) -> Result<Response, Error> {
    let filter = &query.filter;
    let settings = &query.settings;
    let scope = &json!({"scope": settings.store.reach(), "currency": settings.currency});
    let series = async || {
        Ok::<_, Error>(report::series(
            &query.groups(By::Time).await?,
            filter.interval,
        ))
    };
    let page_size = filter.limit.unwrap_or(DEFAULT_PAGE).min(LONGEST_PAGE);
    let list_size = filter.limit.unwrap_or(LONGEST_LIST).min(LONGEST_LIST);
    let envelope = |entries: Value, total: u64| json!({"entries": entries, "total": total, "limit": page_size, "offset": filter.offset});
    Ok(match report {
        Report::Overview => object(scope, report::overview(&series().await?)),
        Report::Reasons => object(scope, report::reasons(&query.groups(By::Reason).await?)),
        Report::Summary => object(scope, report::summary(&query.sum().await?)),
        Report::Daily => {
            let series = series().await?;
            list(
                scope,
                series.len() as u64,
                series.iter().map(report::period),
            )
        }
        Report::Models => {
            let page = query.page_of_groups(By::Model, list_size).await?;
            list(scope, page.total, page.rows.iter().map(report::model))
        }
        Report::UserPaths => {
            let page = query.page_of_groups(By::Path, list_size).await?;
            list(scope, page.total, page.rows.iter().map(report::user_path))
        }
        Report::Sessions => {
            let page = query.page_of_groups(By::Session, page_size).await?;
            let entries = page.rows.iter().map(report::session).collect();
            object(scope, envelope(entries, page.total))
        }
        Report::Log => {
            let page = query.page_of_log(page_size).await?;
            let entries = page.rows.iter().map(report::log_entry).collect();
            let shed = json!({"shed_requests": query.sum().await?.shed});
            object(scope, merge([envelope(entries, page.total), shed]))
        }
    })
}

fn object(scope: &Value, fields: Value) -> Response {
    axum::Json(merge([scope.clone(), fields])).into_response()
}

/// Items are written one by one, because as values they take ten times the memory.
fn list(scope: &Value, total: u64, items: impl Iterator<Item = Value>) -> Response {
    let mut body = serde_json::Serializer::new(Vec::new());
    body.collect_seq(items.map(|item| merge([item, scope.clone()])))
        .expect("values always serialise");
    let json = [(header::CONTENT_TYPE, "application/json")];
    (json, [("x-total-count", total)], body.into_inner()).into_response()
}

fn unavailable(cause: impl std::fmt::Display) -> ApiError {
    let message = format!("the usage store is unavailable: {cause}");
    ApiError::new(
        StatusCode::SERVICE_UNAVAILABLE,
        "usage_unavailable",
        message,
    )
}

fn refusal(error: &ApiError) -> Response {
    (error.status, axum::Json(Api::OpenAi.error_body(error))).into_response()
}
