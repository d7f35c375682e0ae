//! The routes under `/admin/subscriptions`. The sidecar puts them behind the admin key.

mod listing;

use std::io;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::fault::Fault;
use crate::refresh::Refreshed;
use crate::store::Discarded;
use crate::volume::{Volume, VolumeError};
use crate::{Subscriptions, snapshot};

pub fn routes(subscriptions: Subscriptions) -> Router {
    // The snapshot's path would otherwise hide an account of that name.
    let invalidate_namesake = |state| invalidate(state, Path("snapshot".to_owned()));
    Router::new()
        .route("/admin/subscriptions", get(listing::list))
        .route(
            "/admin/subscriptions/snapshot",
            get(take_snapshot).delete(invalidate_namesake),
        )
        .route("/admin/subscriptions/{id}", delete(invalidate))
        .route("/admin/subscriptions/{id}/refresh", post(refresh))
        .with_state(subscriptions)
}

async fn refresh(
    State(subscriptions): State<Subscriptions>,
    Path(id): Path<String>,
) -> Result<Json<Refreshed>, Fault> {
    let settings = subscriptions.settings().ok_or(Fault::Unknown)?;
    let feed = settings.feed(&id)?.clone();
    // In a task, so that a caller who hangs up does not leave the fleet waiting for its end.
    let task = tokio::spawn(async move { settings.refresh(&feed, |_| true).await });
    let refreshed = task.await.map_err(|_| Fault::Unavailable)??;
    Ok(Json(refreshed.ok_or(Discarded::SourceChanged)?))
}

async fn invalidate(
    State(subscriptions): State<Subscriptions>,
    Path(id): Path<String>,
) -> Result<Json<Value>, Fault> {
    let settings = subscriptions.settings().ok_or(Fault::Unknown)?;
    // A disabled account can be invalidated too.
    let feed = &settings.accounts.get(&id).ok_or(Fault::Unknown)?.feed;
    let source = feed.as_ref().map(|feed| feed.source.digest.clone());
    let source = source.unwrap_or_default();
    let volume = settings.volume()?;
    let epoch = volume.write(&id, move |it| it.invalidate(&source)).await?;
    tracing::info!(account = id, epoch, "subscription invalidated");
    Ok(Json(json!({"id": id, "epoch": epoch})))
}

/// Streams one account at a time. If the volume fails midway the connection breaks, so that a
/// part never passes for the whole.
async fn take_snapshot(
    State(subscriptions): State<Subscriptions>,
) -> Result<impl IntoResponse, Fault> {
    let settings = subscriptions.settings().ok_or(VolumeError::NotMounted)?;
    let volume = settings.volume()?.clone();
    // A volume that is only full or read-only is one that most needs a snapshot.
    if let Err(hung @ VolumeError::Hung(_)) = volume.probe().await {
        return Err(hung.into());
    }
    let ids: Vec<_> = settings.accounts.keys().cloned().collect();
    let accounts = stream::iter(ids).then(move |id| entries(volume.clone(), id));
    let end = stream::iter([Ok(snapshot::END.to_vec())]);
    let headers = [
        (CONTENT_TYPE, "application/x-tar"),
        (
            CONTENT_DISPOSITION,
            "attachment; filename=subscriptions.tar",
        ),
    ];
    Ok((headers, Body::from_stream(accounts.chain(end))))
}

/// Empty for an account that has no complete version.
async fn entries(volume: Arc<Volume>, id: String) -> io::Result<Vec<u8>> {
    let own = id.clone();
    let read = volume.read(&id, move |folder| match folder.load(None) {
        Ok(version) => snapshot::entries(&own, version),
        Err(cause) if cause.is_unread() => Err(io::Error::other(cause)),
        Err(_) => Ok(Vec::new()),
    });
    let entries = read.await.map_err(io::Error::other).flatten();
    entries.inspect_err(|error| tracing::warn!(account = id, %error, "snapshot abandoned"))
}
