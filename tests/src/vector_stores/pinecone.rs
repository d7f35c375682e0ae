//! Pinecone's API of 2026-10: its control plane, and each index's host under `/hosts`.
//!
//! axum's own limit on a body is Pinecone's too, 2 MB.

use axum::extract::{Path, Query, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Map, Value, json};

use super::{Collection, Refusal, Shelf, Test, floats, refuse, text};

const LARGEST_METADATA: usize = 40 << 10;

type Reply = Result<Json<Value>, Refusal>;

pub fn routes() -> Router<Shelf> {
    Router::new()
        .route("/indexes", post(create))
        .route("/indexes/{name}", get(describe))
        .route("/hosts/{name}/describe_index_stats", post(stats))
        .route("/hosts/{name}/query", post(query))
        .route("/hosts/{name}/vectors/fetch", get(fetch))
        .route("/hosts/{name}/vectors/upsert", post(upsert))
        .route("/hosts/{name}/vectors/delete", post(delete))
}

async fn create(State(shelf): State<Shelf>, Json(body): Json<Value>) -> Reply {
    let (name, values) = (text(&body["name"]), &body["schema"]["fields"]["_values"]);
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if name.len() > 45 || !name.chars().all(is_allowed) {
        return refuse(400, "invalid index name");
    }
    assert_eq!(values["metric"], "cosine");
    assert_eq!(body["deployment"]["deployment_type"], "managed");
    let index = Collection {
        dimension: values["dimension"].as_u64().map(|it| it as usize),
        indexed: ["namespace", "partition", "expires_at"]
            .map(Into::into)
            .into(),
        ..Collection::default()
    };
    shelf.create(name, index).await?;
    Ok(Json(
        json!({"name": name, "status": {"ready": false, "state": "Initializing"}}),
    ))
}

async fn describe(State(shelf): State<Shelf>, Path(name): Path<String>) -> Reply {
    shelf.with(&name, |_| Ok(()))?;
    let host = format!("{}/hosts/{name}", shelf.lock().url);
    Ok(Json(
        json!({"name": name, "host": host, "status": {"ready": true, "state": "Ready"}}),
    ))
}

async fn stats(State(shelf): State<Shelf>, Path(name): Path<String>) -> Reply {
    shelf.with(&name, |index| {
        Ok(Json(
            json!({"dimension": index.dimension, "metric": "cosine"}),
        ))
    })
}

fn filter(body: &Value) -> Vec<Test> {
    let mut fields = body["filter"].as_object().unwrap().clone();
    fields.insert("namespace".into(), json!({"$eq": body["namespace"]}));
    let tests = fields.into_iter().map(|(field, test)| {
        let (operator, value) = test.as_object().unwrap().iter().next().unwrap();
        let operator = match &**operator {
            "$eq" => "=",
            "$gt" => ">",
            "$lte" => "<=",
            other => panic!("unknown operator {other}"),
        };
        let value = value.clone();
        Test {
            field,
            operator,
            value,
        }
    });
    tests.collect()
}

async fn query(
    State(shelf): State<Shelf>,
    Path(name): Path<String>,
    Json(body): Json<Value>,
) -> Reply {
    let (vector, limit) = (floats(&body["vector"]), body["topK"].as_u64().unwrap());
    let found = shelf.with(&name, |index| {
        index.nearest(&vector, &filter(&body), -1.0, limit)
    })?;
    let matches = found.into_iter().map(|(metadata, score)| {
        json!({"score": score, "metadata": (body["includeMetadata"] == true).then_some(metadata)})
    });
    Ok(Json(json!({"matches": matches.collect::<Vec<_>>()})))
}

async fn fetch(
    State(shelf): State<Shelf>,
    Path(name): Path<String>,
    Query(query): Query<Vec<(String, String)>>,
) -> Reply {
    let values = |wanted| {
        query
            .iter()
            .filter(move |it| it.0 == wanted)
            .map(|it| &it.1)
    };
    let namespace = values("namespace").next().unwrap();
    shelf.with(&name, |index| {
        let found = values("ids").filter_map(|id| {
            let record = index.records.get(&format!("{namespace}/{id}"))?;
            Some((id.clone(), json!({"id": id, "metadata": record.fields})))
        });
        Ok(Json(json!({"vectors": found.collect::<Map<_, _>>()})))
    })
}

async fn upsert(
    State(shelf): State<Shelf>,
    Path(name): Path<String>,
    Json(body): Json<Value>,
) -> Reply {
    let (namespace, records) = (
        text(&body["namespace"]),
        body["vectors"].as_array().unwrap(),
    );
    for record in records {
        let mut metadata = record["metadata"].clone();
        if metadata.to_string().len() > LARGEST_METADATA {
            return refuse(
                400,
                "metadata size exceeds the limit of 40960 bytes per vector",
            );
        }
        for value in metadata.as_object_mut().unwrap().values_mut() {
            *value = value.as_f64().map_or(value.clone(), Value::from);
        }
        metadata["namespace"] = namespace.into();
        let id = format!("{namespace}/{}", text(&record["id"]));
        shelf.with(&name, |index| {
            index.put(&id, floats(&record["values"]), metadata)
        })?;
    }
    Ok(Json(json!({"upsertedCount": records.len()})))
}

async fn delete(
    State(shelf): State<Shelf>,
    Path(name): Path<String>,
    Json(body): Json<Value>,
) -> Reply {
    shelf.with(&name, |index| index.delete(&filter(&body), usize::MAX))?;
    Ok(Json(json!({})))
}
