//! Weaviate's REST API. Before 1.39.8 it searches by GraphQL alone, and from then on never.

use axum::extract::{Path, Query, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};

use super::{Collection, Refusal, Shelf, Test, floats, refuse, text};

/// The most that one call deletes. A real server's default is 10,000.
const DELETE_LIMIT: usize = 10;

type Reply = Result<Json<Value>, Refusal>;

pub fn routes(version: &'static str) -> Router<Shelf> {
    let routes = Router::new()
        .route(
            "/v1/meta",
            get(async move || Json(json!({"version": version}))),
        )
        .route("/v1/schema", post(create))
        .route("/v1/schema/{class}", get(describe))
        .route("/v1/objects", get(sample))
        .route("/v1/objects/{class}/{id}", get(object))
        .route("/v1/batch/objects", post(batch).delete(delete));
    if version < "1.39.8" {
        routes.route("/v1/graphql", post(graphql))
    } else {
        routes.route("/v1/search/{class}/near-vector", post(search))
    }
}

async fn create(State(shelf): State<Shelf>, Json(body): Json<Value>) -> Reply {
    let properties = body["properties"].as_array().unwrap().iter();
    let filterable = properties.filter(|it| it["indexFilterable"] != false);
    let class = Collection {
        indexed: filterable.map(|it| text(&it["name"]).into()).collect(),
        ..Collection::default()
    };
    let (first, rest) = text(&body["class"]).split_at(1);
    let created = shelf.create(&(first.to_uppercase() + rest), class).await;
    created.or_else(|(_, message)| refuse(422, message))?;
    Ok(Json(body))
}

async fn describe(State(shelf): State<Shelf>, Path(class): Path<String>) -> Reply {
    shelf.with(&class, |_| {
        Ok(Json(json!({"vectorIndexConfig": {"distance": "cosine"}})))
    })
}

async fn sample(State(shelf): State<Shelf>, Query(query): Query<Value>) -> Reply {
    shelf.with(text(&query["class"]), |class| {
        let first = class.records.values().take(1);
        let vector = |vector| (query["include"] == "vector").then_some(vector);
        let objects: Vec<_> = first
            .map(|it| json!({"vector": vector(&it.vector)}))
            .collect();
        Ok(Json(json!({"objects": objects})))
    })
}

async fn object(State(shelf): State<Shelf>, Path((class, id)): Path<(String, String)>) -> Reply {
    shelf.with(&class, |class| match class.records.get(&id) {
        Some(record) => Ok(Json(json!({"id": id, "properties": record.fields}))),
        None => refuse(404, ""),
    })
}

async fn batch(State(shelf): State<Shelf>, Json(body): Json<Value>) -> Json<Value> {
    let results = body["objects"].as_array().unwrap().iter().map(|object| {
        let (id, vector) = (text(&object["id"]), floats(&object["vector"]));
        assert_eq!(
            id.split('-').map(str::len).collect::<Vec<_>>(),
            [8, 4, 4, 4, 12]
        );
        let fields = object["properties"].clone();
        match shelf.with(text(&object["class"]), |class| {
            class.put(id, vector, fields)
        }) {
            Ok(()) => json!({"result": {"status": "SUCCESS"}}),
            Err((_, message)) => json!({"result": {"errors": {"error": [{"message": message}]}}}),
        }
    });
    Json(results.collect())
}

async fn delete(State(shelf): State<Shelf>, Json(body): Json<Value>) -> Reply {
    let (class, filter) = (
        text(&body["match"]["class"]),
        filter(&body["match"]["where"]),
    );
    let count = shelf.with(class, |class| class.delete(&filter, DELETE_LIMIT))?;
    Ok(Json(
        json!({"results": {"limit": DELETE_LIMIT, "matches": count, "successful": count}}),
    ))
}

fn filter(clause: &Value) -> Vec<Test> {
    let operator = match text(&clause["operator"]) {
        "And" => {
            return clause["operands"]
                .as_array()
                .unwrap()
                .iter()
                .flat_map(filter)
                .collect();
        }
        "Equal" => "=",
        "GreaterThan" => ">",
        "LessThanEqual" => "<=",
        other => panic!("unknown operator {other}"),
    };
    vec![Test {
        field: text(&clause["path"][0]).into(),
        operator,
        value: clause
            .get("valueInt")
            .unwrap_or(&clause["valueText"])
            .clone(),
    }]
}

/// Questions and distances.
fn nearest(
    shelf: &Shelf,
    class: &str,
    near: &Value,
    query: &Value,
) -> Result<Vec<(Value, f32)>, Refusal> {
    let (vector, filter) = (floats(&near["vector"]), filter(&query["where"]));
    let least = 1.0 - near["distance"].as_f64().unwrap() as f32;
    let limit = query["limit"].as_u64().unwrap();
    let found = shelf.with(class, |class| class.nearest(&vector, &filter, least, limit))?;
    Ok(found
        .into_iter()
        .map(|(it, score)| (it["question"].clone(), 1.0 - score))
        .collect())
}

async fn search(
    State(shelf): State<Shelf>,
    Path(class): Path<String>,
    Json(body): Json<Value>,
) -> Reply {
    let results = nearest(&shelf, &class, &body, &body)?.into_iter().map(|(question, distance)| {
        json!({"properties": {"question": question}, "metadata": {"distance": distance}})
    });
    Ok(Json(json!({"results": results.collect::<Vec<_>>()})))
}

async fn graphql(State(shelf): State<Shelf>, Json(body): Json<Value>) -> Json<Value> {
    let (start, rest) = text(&body["query"]).split_once('(').unwrap();
    let class = start.rsplit(' ').next().unwrap();
    // With a comma for each line break, the arguments are YAML.
    let arguments = rest
        .split_once(')')
        .unwrap()
        .0
        .trim()
        .lines()
        .map(str::trim);
    let arguments = arguments
        .collect::<Vec<_>>()
        .join(", ")
        .replace(",,", ",")
        .replace("[,", "[");
    let query: Value = serde_saphyr::from_str(&format!("{{{arguments}}}")).unwrap();
    Json(match nearest(&shelf, class, &query["nearVector"], &query) {
        Ok(found) => {
            let shape = |(question, distance)| json!({"question": question, "_additional": {"distance": distance}});
            json!({"data": {"Get": {class: found.into_iter().map(shape).collect::<Vec<_>>()}}})
        }
        Err((_, message)) => json!({"errors": [{"message": message}]}),
    })
}
