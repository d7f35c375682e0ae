//! PostgreSQL with the pgvector extension.
//!
//! Statements are never kept prepared. That lets a pooler stand in between, and lets the planner
//! choose anew between the vector index, for a large partition, and the B-tree, for a small one.

use cachecar_core::Key;
use cachecar_crds::spec::semantic as spec;
use deadpool_postgres::{Client, Pool};
use tokio_postgres::types::Type;

use super::{Error, Match, NEIGHBOURS, Place, Point, Row, VectorStore};

/// The most dimensions that HNSW indexes, at full and at half precision.
const INDEXED_AS_VECTOR: usize = 2000;
const INDEXED_AS_HALFVEC: usize = 4000;
const SWEEP_BATCH: usize = 1000;

pub struct Pgvector {
    pool: Pool,
    /// Quoted.
    table: String,
    vector_type: &'static str,
}

impl Pgvector {
    pub(super) async fn open(spec: &spec::Pgvector, place: Place<'_>) -> Result<Self, Error> {
        let url = spec.url.as_deref().or(place.secret).unwrap_or_default();
        let name = spec.table.as_ref().unwrap_or(&place.default_name);
        let store = Self {
            pool: cachecar_postgres::pool(url, place.ca_bundle).map_err(Error::of)?,
            table: format!("\"{name}\""),
            vector_type: match place.dimension {
                ..=INDEXED_AS_VECTOR => "vector",
                _ => "halfvec",
            },
        };
        let mut client = store.client().await?;
        match store
            .create(&mut client, place.dimension)
            .await
            .map_err(Error::of)?
        {
            Some(stored) => Error::check_dimension(name, stored.max(0) as usize, place.dimension)?,
            None => {
                return Err(Error::Other(format!(
                    "the table `{name}` is not cachecar's"
                )));
            }
        }
        Ok(store)
    }

    /// Returns the table's dimension. A role that may only use a table that exists gets by.
    async fn create(
        &self,
        client: &mut Client,
        dimension: usize,
    ) -> Result<Option<i32>, tokio_postgres::Error> {
        let Self {
            table, vector_type, ..
        } = self;
        let transaction = client.transaction().await?;
        // `IF NOT EXISTS` alone still fails when two pods race.
        let lock = "SELECT pg_advisory_xact_lock(hashtext('cachecar.semantic'))";
        transaction.batch_execute(lock).await?;
        let exists = format!("SELECT 1 WHERE to_regclass('{table}') IS NOT NULL");
        if transaction.query_typed(&exists, &[]).await?.is_empty() {
            let mut schema = format!(
                "CREATE EXTENSION IF NOT EXISTS vector;
                 CREATE TABLE {table} (
                     id bytea PRIMARY KEY,
                     partition bytea NOT NULL,
                     expires_at bigint NOT NULL,
                     question text NOT NULL,
                     answer bytea NOT NULL,
                     embedding {vector_type}({dimension}) NOT NULL);
                 CREATE INDEX ON {table} (partition);
                 CREATE INDEX ON {table} (expires_at);"
            );
            if dimension <= INDEXED_AS_HALFVEC {
                schema += &format!(
                    "CREATE INDEX ON {table} USING hnsw (embedding {vector_type}_cosine_ops)"
                );
            }
            transaction.batch_execute(&schema).await?;
        }
        let stored = format!(
            "SELECT atttypmod FROM pg_attribute
             WHERE attrelid = '{table}'::regclass AND attname = 'embedding'"
        );
        let stored = transaction.query_typed(&stored, &[]).await?;
        transaction.commit().await?;
        stored.first().map(|row| row.try_get(0)).transpose()
    }

    async fn client(&self) -> Result<Client, Error> {
        self.pool.get().await.map_err(Error::of)
    }

    async fn nearest(
        &self,
        client: &mut Client,
        point: &Point,
        now: u64,
    ) -> Result<Vec<Match>, tokio_postgres::Error> {
        let Self {
            table, vector_type, ..
        } = self;
        let transaction = client.transaction().await?;
        // Otherwise the filter applies only to the index's first 40 candidates.
        let keep_looking = "SET LOCAL hnsw.iterative_scan = relaxed_order";
        transaction.batch_execute(keep_looking).await?;
        let query = format!(
            "SELECT question, embedding <=> $1::{vector_type} AS distance FROM {table}
             WHERE partition = $2 AND expires_at > $3 ORDER BY distance LIMIT {NEIGHBOURS}"
        );
        let rows = transaction
            .query_typed(
                &query,
                &[
                    (&&*point.vector, Type::FLOAT4_ARRAY),
                    (&&point.partition.0[..], Type::BYTEA),
                    (&(now as i64), Type::INT8),
                ],
            )
            .await?;
        transaction.commit().await?;
        let neighbours = rows.iter().map(|row| {
            Ok(Match {
                label: row.try_get(0)?,
                score: 1.0 - row.try_get::<_, f64>(1)? as f32,
            })
        });
        neighbours.collect()
    }
}

#[async_trait::async_trait]
impl VectorStore for Pgvector {
    async fn search(&self, point: &Point, least: f32, now: u64) -> Result<Vec<Match>, Error> {
        let mut client = self.client().await?;
        let mut found = self
            .nearest(&mut client, point, now)
            .await
            .map_err(Error::of)?;
        found.retain(|it| it.score >= least);
        Ok(found)
    }

    async fn fetch(&self, id: &Key) -> Result<Option<Vec<u8>>, Error> {
        let query = format!("SELECT answer FROM {} WHERE id = $1", self.table);
        let client = self.client().await?;
        let rows = client
            .query_typed(&query, &[(&&id.0[..], Type::BYTEA)])
            .await;
        let rows = rows.map_err(Error::of)?;
        Ok(rows.first().and_then(|row| row.try_get(0).ok()))
    }

    async fn put(&self, row: &Row) -> Result<(), Error> {
        let point = &row.point;
        let upsert = format!(
            "INSERT INTO {} (id, partition, expires_at, question, answer, embedding)
             VALUES ($1, $2, $3, $4, $5, $6::{})
             ON CONFLICT (id) DO UPDATE SET expires_at = $3, question = $4, answer = $5",
            self.table, self.vector_type
        );
        let client = self.client().await?;
        let written = client
            .query_typed(
                &upsert,
                &[
                    (&&row.id.0[..], Type::BYTEA),
                    (&&point.partition.0[..], Type::BYTEA),
                    (&(row.expires_at as i64), Type::INT8),
                    (&row.label, Type::TEXT),
                    (&row.answer, Type::BYTEA),
                    (&&*point.vector, Type::FLOAT4_ARRAY),
                ],
            )
            .await;
        written.map(drop).map_err(Error::of)
    }

    async fn sweep(&self, now: u64) -> Result<(), Error> {
        // Short batches that skip locked rows, so that no pod waits for another.
        let delete = format!(
            "DELETE FROM {0} WHERE id IN (SELECT id FROM {0} WHERE expires_at <= {now}
             LIMIT {SWEEP_BATCH} FOR UPDATE SKIP LOCKED) RETURNING 1",
            self.table
        );
        let client = self.client().await?;
        loop {
            let deleted = client.query_typed(&delete, &[]).await.map_err(Error::of)?;
            if deleted.len() < SWEEP_BATCH {
                return Ok(());
            }
        }
    }
}
