//! Qdrant's gRPC API, in strict mode.

use std::collections::HashMap;

use axum::Router;
use axum::extract::{Request, State};
use axum::routing::{MethodRouter, post};
use qdrant_client::qdrant::condition::ConditionOneOf;
use qdrant_client::qdrant::r#match::MatchValue;
use qdrant_client::qdrant::point_id::PointIdOptions;
use qdrant_client::qdrant::points_selector::PointsSelectorOneOf;
use qdrant_client::qdrant::vectors::VectorsOptions;
use qdrant_client::qdrant::vectors_config::Config;
use qdrant_client::qdrant::{self as q, query, vector, vector_input};
use serde_json::{Value, json};
use tonic::{Code, Response, Status};

use super::{Collection, Refusal, Shelf, Test};

pub fn routes() -> Router<Shelf> {
    Router::new()
        .route("/qdrant.Collections/Get", unary(describe))
        .route("/qdrant.Collections/Create", unary(create))
        .route("/qdrant.Points/CreateFieldIndex", unary(index))
        .route("/qdrant.Points/Upsert", unary(upsert))
        .route("/qdrant.Points/Query", unary(query))
        .route("/qdrant.Points/Get", unary(get))
        .route("/qdrant.Points/Delete", unary(delete))
}

fn unary<In, Out, Reply>(method: fn(Shelf, In) -> Reply) -> MethodRouter<Shelf>
where
    In: prost::Message + Default + 'static,
    Out: prost::Message + 'static,
    Reply: Future<Output = Result<Out, Refusal>> + Send + 'static,
{
    post(async move |State(shelf): State<Shelf>, request: Request| {
        let service = tower::service_fn(move |request: tonic::Request<In>| {
            let reply = method(shelf.clone(), request.into_inner());
            async { reply.await.map(Response::new).map_err(to_status) }
        });
        let grpc = tonic::server::Grpc::new(tonic_prost::ProstCodec::default());
        let mut grpc = grpc.max_decoding_message_size(usize::MAX);
        grpc.unary(service, request).await
    })
}

fn to_status((status, message): Refusal) -> Status {
    let code = match status.as_u16() {
        404 => Code::NotFound,
        409 => Code::AlreadyExists,
        _ => Code::InvalidArgument,
    };
    Status::new(code, message)
}

async fn describe(
    shelf: Shelf,
    request: q::GetCollectionInfoRequest,
) -> Result<q::GetCollectionInfoResponse, Refusal> {
    shelf.with(&request.collection_name, |collection| {
        let size = collection.dimension.unwrap() as u64;
        let vectors = q::VectorParamsBuilder::new(size, q::Distance::Cosine).build();
        let mut response = q::GetCollectionInfoResponse::default();
        let info = response.result.get_or_insert_default();
        let params = info
            .config
            .get_or_insert_default()
            .params
            .get_or_insert_default();
        params.vectors_config = Some(vectors.into());
        let indexes = collection
            .indexed
            .iter()
            .map(|it| (it.clone(), Default::default()));
        info.payload_schema = indexes.collect();
        Ok(response)
    })
}

async fn create(
    shelf: Shelf,
    request: q::CreateCollection,
) -> Result<q::CollectionOperationResponse, Refusal> {
    let Some(Config::Params(vectors)) = request.vectors_config.unwrap().config else {
        panic!("named vectors");
    };
    assert_eq!(vectors.distance(), q::Distance::Cosine);
    let collection = Collection {
        dimension: Some(vectors.size as usize),
        ..Collection::default()
    };
    shelf.create(&request.collection_name, collection).await?;
    Ok(Default::default())
}

type Done = Result<q::PointsOperationResponse, Refusal>;

async fn index(shelf: Shelf, request: q::CreateFieldIndexCollection) -> Done {
    shelf.with(&request.collection_name, |it| {
        Ok(it.indexed.insert(request.field_name))
    })?;
    Ok(Default::default())
}

async fn upsert(shelf: Shelf, request: q::UpsertPoints) -> Done {
    for point in request.points {
        let Some(VectorsOptions::Vector(q::Vector {
            vector: Some(vector::Vector::Dense(vector)),
            ..
        })) = point.vectors.unwrap().vectors_options
        else {
            panic!("not one dense vector");
        };
        let fields = point.payload.into_iter().map(|(name, value)| {
            (
                name,
                value
                    .as_integer()
                    .map_or(json!(value.as_str()), Value::from),
            )
        });
        let id = uuid(point.id.unwrap());
        shelf.with(&request.collection_name, |it| {
            it.put(&id, vector.data, fields.collect())
        })?;
    }
    Ok(Default::default())
}

async fn query(shelf: Shelf, request: q::QueryPoints) -> Result<q::QueryResponse, Refusal> {
    let (least, limit) = (request.score_threshold(), request.limit());
    let Some(query::Variant::Nearest(q::VectorInput {
        variant: Some(vector_input::Variant::Dense(vector)),
    })) = request.query.unwrap().variant
    else {
        panic!("not a search by one dense vector");
    };
    let filter = filter(request.filter.unwrap());
    let found = shelf.with(&request.collection_name, |it| {
        it.nearest(&vector.data, &filter, least, limit)
    })?;
    let found = found.into_iter().map(|(fields, score)| q::ScoredPoint {
        payload: payload(&fields, "question"),
        score,
        ..Default::default()
    });
    Ok(q::QueryResponse {
        result: found.collect(),
        ..Default::default()
    })
}

async fn get(shelf: Shelf, request: q::GetPoints) -> Result<q::GetResponse, Refusal> {
    shelf.with(&request.collection_name, |collection| {
        let found = request
            .ids
            .into_iter()
            .filter_map(|id| collection.records.get(&uuid(id)));
        let found = found.map(|record| q::RetrievedPoint {
            payload: payload(&record.fields, "answer"),
            ..Default::default()
        });
        Ok(q::GetResponse {
            result: found.collect(),
            ..Default::default()
        })
    })
}

async fn delete(shelf: Shelf, request: q::DeletePoints) -> Done {
    let Some(PointsSelectorOneOf::Filter(expired)) = request.points.unwrap().points_selector_one_of
    else {
        panic!("not a deletion by filter");
    };
    shelf.with(&request.collection_name, |it| {
        it.delete(&filter(expired), usize::MAX)
    })?;
    Ok(Default::default())
}

fn uuid(id: q::PointId) -> String {
    match id.point_id_options {
        Some(PointIdOptions::Uuid(uuid)) if uuid.len() == 36 => uuid,
        other => panic!("not a UUID: {other:?}"),
    }
}

fn payload(fields: &Value, name: &str) -> HashMap<String, q::Value> {
    [(name.into(), super::text(&fields[name]).into())].into()
}

fn filter(filter: q::Filter) -> Vec<Test> {
    let tests = filter.must.into_iter().map(|condition| {
        let Some(ConditionOneOf::Field(test)) = condition.condition_one_of else {
            panic!("not a condition on a field");
        };
        let range = test.range.unwrap_or_default();
        let (operator, value) = match (test.r#match.and_then(|it| it.match_value), range.gt) {
            (Some(MatchValue::Keyword(word)), _) => ("=", json!(word)),
            (_, Some(bound)) => (">", json!(bound)),
            _ => ("<=", json!(range.lte.unwrap())),
        };
        let field = test.key;
        Test {
            field,
            operator,
            value,
        }
    });
    tests.collect()
}
