//! `GET /admin/subscriptions`: the volume and each account, as they are now.

use axum::Json;
use axum::extract::State;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use crate::Subscriptions;
use crate::fault::Fault;
use crate::fetch::USERINFO;
use crate::settings::Settings;
use crate::store::NoVersion;
use crate::volume::VolumeError;

/// Leaves readers free for downloads.
const AT_ONCE: usize = 4;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    id: String,
    state: &'static str,
    generation: Option<String>,
    userinfo: Option<String>,
    refreshed_at: Option<Timestamp>,
    attempted_at: Option<Timestamp>,
    failures: u32,
    error: Option<String>,
    interval_seconds: f64,
    max_multiplier: Option<f64>,
}

pub async fn list(State(subscriptions): State<Subscriptions>) -> Json<Value> {
    let Some(settings) = subscriptions.settings() else {
        return Json(json!({"volume": null, "accounts": []}));
    };
    let mut rows: Vec<_> = (settings.accounts.iter())
        .map(|(id, account)| Row {
            id: id.clone(),
            state: "unknown",
            interval_seconds: account.interval.as_secs_f64(),
            max_multiplier: account.max_multiplier,
            ..Row::default()
        })
        .collect();
    let mut volume = Value::Null;
    let unread = match settings.volume() {
        Err(error) => Some(error),
        Ok(mounted) => {
            let probed = mounted.probe().await.err();
            let error = probed.as_ref().map(ToString::to_string);
            let path = mounted.root().to_string_lossy();
            volume = json!({"path": path, "up": error.is_none(), "error": error});
            match probed {
                Some(hung @ VolumeError::Hung(_)) => Some(hung),
                _ => fill_all(&settings, &mut rows).await.err(),
            }
        }
    };
    for row in rows.iter_mut().filter(|row| row.state == "unknown") {
        row.error = row
            .error
            .take()
            .or(unread.as_ref().map(ToString::to_string));
    }
    Json(json!({"volume": volume, "accounts": rows}))
}

/// Stops at the first account that hangs, so that the answer costs one deadline.
async fn fill_all(settings: &Settings, rows: &mut [Row]) -> Result<(), VolumeError> {
    let fills: Vec<_> = rows.iter_mut().map(|row| fill(settings, row)).collect();
    let mut fills = stream::iter(fills).buffer_unordered(AT_ONCE);
    while let Some(filled) = fills.next().await {
        filled?;
    }
    Ok(())
}

async fn fill(settings: &Settings, row: &mut Row) -> Result<(), VolumeError> {
    let Ok(feed) = settings.feed(&row.id) else {
        (row.state, row.error) = ("disabled", Some(Fault::Disabled.to_string()));
        return Ok(());
    };
    let read = settings.volume()?.read(&row.id, |folder| {
        (folder.load(None), folder.progress().unwrap_or_default())
    });
    let (version, progress) = read.await?;
    feed.saw(progress.as_ref());
    if let Some(progress) = progress {
        (row.refreshed_at, row.attempted_at) = (progress.refreshed, Some(progress.at));
        (row.failures, row.error) = (progress.failures, progress.error);
    }
    if let Some((at, error)) = feed.status.lock().unrecorded.clone() {
        (row.attempted_at, row.error) = (Some(at), Some(error));
        row.failures = row.failures.saturating_add(1);
    }
    match version {
        Ok(mut version) => {
            row.state = if version.is_legacy { "legacy" } else { "ready" };
            row.generation = Some(version.generation.name);
            row.userinfo = version.content.headers.clash.remove(USERINFO);
        }
        Err(NoVersion::Empty) => row.state = "empty",
        Err(cause) => {
            row.state = if cause.is_unread() {
                "unknown"
            } else {
                "damaged"
            };
            row.error = Some(cause.to_string());
        }
    }
    Ok(())
}
