//! Weaviate, over its REST API.

use cachecar_core::Key;
use cachecar_crds::spec::semantic as spec;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::rest::{self, Rest, items};
use super::{Error, Match, NEIGHBOURS, Place, Point, Row, VectorStore, from_text, to_text, uuid};

/// Earlier releases search only through GraphQL, which later ones may have turned off.
const FIRST_WITH_REST_SEARCH: [u32; 3] = [1, 39, 8];

pub struct Weaviate {
    rest: Rest,
    class: String,
    has_rest_search: bool,
}

impl Weaviate {
    pub(super) async fn open(spec: &spec::Weaviate, place: Place<'_>) -> Result<Self, Error> {
        let key = place
            .secret
            .map(|key| ("authorization", format!("Bearer {key}")));
        let rest = Rest::new(place.http, &spec.url, key)?;
        let mut class = spec.collection.clone().unwrap_or(place.default_name);
        // Weaviate does this itself, and then knows the class by no other name.
        class[..1].make_ascii_uppercase();

        let meta = rest.get("/v1/meta").await?.unwrap_or_default();
        let version = meta["version"].as_str().ok_or_else(|| {
            Error::Other("the URL is not Weaviate's: it has no version at /v1/meta".into())
        })?;
        let version = version
            .split(['.', '-'])
            .map_while(|part| part.parse::<u32>().ok());
        let has_rest_search = version.ge(FIRST_WITH_REST_SEARCH);

        let found = rest
            .get_or_create(&format!("/v1/schema/{class}"), &schema(&class))
            .await?;
        if found["vectorIndexConfig"]["distance"]
            .as_str()
            .is_some_and(|it| it != "cosine")
        {
            return Err(Error::not_cosine(&class));
        }
        // A class has no dimension but that of the vectors in it.
        let sample = format!("/v1/objects?class={class}&limit=1&include=vector");
        let sample = rest.get(&sample).await?.unwrap_or_default();
        if let Some(vector) = sample["objects"][0]["vector"].as_array() {
            Error::check_dimension(&class, vector.len(), place.dimension)?;
        }
        Ok(Self {
            rest,
            class,
            has_rest_search,
        })
    }

    async fn search_by_graphql(&self, point: &Point, least: f32, now: u64) -> Result<Value, Error> {
        let query = format!(
            r#"{{ Get {{ {class}(limit: {NEIGHBOURS}
                nearVector: {{vector: {vector}, distance: {distance:.6}}}
                where: {{operator: And, operands: [
                    {{path: ["partition"], operator: Equal, valueText: "{partition}"}},
                    {{path: ["expiresAt"], operator: GreaterThan, valueInt: {now}}}]}}
            ) {{ question _additional {{ distance }} }} }} }}"#,
            class = self.class,
            vector = json!(&*point.vector),
            distance = 1.0 - least,
            partition = point.partition,
        );
        let mut answer = self
            .rest
            .post("/v1/graphql", &json!({"query": query}))
            .await?;
        check(&answer["errors"])?;
        let found = answer.pointer_mut(&format!("/data/Get/{}", self.class));
        Ok(found.map(Value::take).unwrap_or_default())
    }
}

fn schema(class: &str) -> Value {
    let unindexed = |name| json!({"name": name, "dataType": ["text"], "indexFilterable": false, "indexSearchable": false});
    json!({
        "class": class,
        "vectorizer": "none",
        "vectorIndexConfig": {"distance": "cosine"},
        "properties": [
            {"name": "partition", "dataType": ["text"], "tokenization": "field", "indexSearchable": false},
            {"name": "expiresAt", "dataType": ["int"], "indexRangeFilters": true},
            unindexed("question"),
            unindexed("answer"),
        ],
    })
}

/// GraphQL and batches report their failures under 200.
fn check(errors: &Value) -> Result<(), Error> {
    match errors[0]["message"].as_str() {
        Some(message) => Err(rest::refusal(StatusCode::OK, message)),
        None => Ok(()),
    }
}

fn neighbour(properties: &Value, metadata: &Value) -> Option<Match> {
    Some(Match {
        label: properties["question"].as_str()?.into(),
        score: 1.0 - metadata["distance"].as_f64()? as f32,
    })
}

#[async_trait::async_trait]
impl VectorStore for Weaviate {
    async fn search(&self, point: &Point, least: f32, now: u64) -> Result<Vec<Match>, Error> {
        if !self.has_rest_search {
            let found = self.search_by_graphql(point, least, now).await?;
            return Ok(items(&found)
                .filter_map(|it| neighbour(it, &it["_additional"]))
                .collect());
        }
        let query = json!({
            "vector": &*point.vector,
            "limit": NEIGHBOURS,
            "distance": 1.0 - least,
            "where": {"operator": "And", "operands": [
                {"path": ["partition"], "operator": "Equal", "valueText": point.partition},
                {"path": ["expiresAt"], "operator": "GreaterThan", "valueInt": now},
            ]},
            "returnProperties": ["question"],
            "returnMetadata": ["distance"],
        });
        let path = format!("/v1/search/{}/near-vector", self.class);
        let answer = self.rest.post(&path, &query).await?;
        let found = items(&answer["results"]);
        Ok(found
            .filter_map(|it| neighbour(&it["properties"], &it["metadata"]))
            .collect())
    }

    async fn fetch(&self, id: &Key) -> Result<Option<Vec<u8>>, Error> {
        let path = format!("/v1/objects/{}/{}", self.class, uuid(id));
        let object = self.rest.get(&path).await?.unwrap_or_default();
        Ok(object["properties"]["answer"].as_str().and_then(from_text))
    }

    async fn put(&self, row: &Row) -> Result<(), Error> {
        // Only a batch both creates and replaces.
        let batch = json!({"objects": [{
            "class": self.class,
            "id": uuid(&row.id),
            "vector": &*row.point.vector,
            "properties": {
                "partition": row.point.partition,
                "expiresAt": row.expires_at,
                "question": row.label,
                "answer": to_text(&row.answer),
            },
        }]});
        let answer = self.rest.post("/v1/batch/objects", &batch).await?;
        check(&answer[0]["result"]["errors"]["error"])
    }

    async fn sweep(&self, now: u64) -> Result<(), Error> {
        let expired = json!({"path": ["expiresAt"], "operator": "LessThanEqual", "valueInt": now});
        let batch = json!({"match": {"class": self.class, "where": expired}, "output": "minimal"});
        // One call deletes no more than the server's limit.
        loop {
            let request = self.rest.request(Method::DELETE, "/v1/batch/objects");
            let answer = rest::send(request.json(&batch)).await?.unwrap_or_default();
            let count = |name| answer["results"][name].as_u64().unwrap_or(0);
            if count("successful") < count("limit").max(1) {
                return Ok(());
            }
        }
    }
}
