//! The tier's settings: the spec, its Secrets, and the variables that fill in what it leaves unset.

use std::time::Duration;

use cachecar_crds::spec::exact;
use cachecar_crds::value::{Secret, SecretRef, TierMode};
use cachecar_crds::{Config, Scope};
use redis::IntoConnectionInfo;

/// Room for an entry's header and seal, beside its body.
const ENTRY_OVERHEAD: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("REDIS_TTL_RESPONSES must be a whole number of seconds above 0, not `{0}`")]
    Ttl(String),
    /// The URL is left out because it can hold a password.
    #[error("REDIS_URL must look like redis://HOST:PORT/DB, or rediss:// for TLS")]
    Url,
}

pub struct Settings {
    pub scope: Scope,
    pub ttl: Duration,
    pub mode: TierMode,
    pub max_memory: usize,
    pub longest_wait: Duration,
    pub sharing: Sharing,
}

#[derive(PartialEq)]
pub enum Sharing {
    Off,
    /// Redis is asked for and can't be used. That must not hold back the rest of the config.
    Unusable(String),
    On(Box<Redis>),
}

#[derive(Clone, PartialEq)]
pub struct Redis {
    pub scope: Scope,
    pub url: Secret,
    pub password: Option<Secret>,
    pub topology: Topology,
    pub ca_bundle: Option<Secret>,
    /// A certificate chain and its key.
    pub identity: Option<(Secret, Secret)>,
    pub key_prefix: String,
    pub deadline: Duration,
    pub encryption_key: Option<Secret>,
    pub largest_entry: usize,
}

#[derive(Clone, PartialEq)]
pub enum Topology {
    Single,
    Sentinel {
        spec: exact::Sentinel,
        password: Option<Secret>,
    },
    Cluster(exact::Cluster),
}

impl Settings {
    pub fn new(
        config: &Config,
        default_memory: usize,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, Error> {
        let variable = |name| {
            let value = variable(name)?;
            Some(value.trim().to_owned()).filter(|value| !value.is_empty())
        };
        let spec = config.spec.exact.clone().unwrap_or_default();
        let ttl = match (spec.ttl, variable("REDIS_TTL_RESPONSES")) {
            (Some(ttl), _) => ttl.0,
            (None, Some(seconds)) => match seconds.parse::<u32>() {
                Ok(seconds @ 1..) => Duration::from_secs(seconds.into()),
                _ => return Err(Error::Ttl(seconds)),
            },
            (None, None) => Duration::from_hours(1),
        };

        let mut redis = spec.redis.clone().unwrap_or_default();
        if redis.url.is_none() && redis.url_from.is_none() {
            redis.url = variable("REDIS_URL");
            if redis.url.as_deref().is_some_and(|url| !is_redis_url(url)) {
                return Err(Error::Url);
            }
        }
        redis.key_prefix = redis.key_prefix.or_else(|| variable("REDIS_KEY_RESPONSES"));
        let sharing = if spec.redis.is_none() && redis.url.is_none() {
            Sharing::Off
        } else {
            Redis::new(config, &redis, &spec.encryption_key)
                .map_or_else(Sharing::Unusable, |redis| Sharing::On(Box::new(redis)))
        };

        Ok(Self {
            scope: config.scope.clone(),
            ttl,
            mode: spec.mode.unwrap_or_default(),
            max_memory: spec.max_memory.map_or(default_memory, |size| size.0),
            longest_wait: spec.longest_wait(),
            sharing,
        })
    }
}

impl Redis {
    fn new(
        config: &Config,
        spec: &exact::Redis,
        encryption_key: &Option<SecretRef>,
    ) -> Result<Self, String> {
        let secret = |reference: &SecretRef| {
            let name = &reference.secret_key_ref.name;
            let secret = config.secret(reference).cloned();
            secret.ok_or_else(|| format!("Secret `{name}` is unavailable"))
        };
        let optional = |reference: &Option<SecretRef>| reference.as_ref().map(secret).transpose();

        let url = optional(&spec.url_from)?
            .or_else(|| spec.url.as_ref().map(Secret::new))
            .ok_or("spec.exact.redis has no URL, and REDIS_URL is not set")?;
        if !is_redis_url(url.expose()) {
            return Err("its URL does not look like redis://HOST:PORT/DB".into());
        }
        let topology = match (&spec.sentinel, &spec.cluster) {
            (Some(sentinel), _) => Topology::Sentinel {
                password: optional(&sentinel.password)?,
                spec: sentinel.clone(),
            },
            (None, Some(cluster)) => Topology::Cluster(cluster.clone()),
            (None, None) => Topology::Single,
        };
        let identity = match &spec.client_certificate {
            Some(client) => Some((secret(&client.certificate)?, secret(&client.key)?)),
            None => None,
        };
        let largest_answer = config.spec.limits.unwrap_or_default().stored_answer();
        Ok(Self {
            scope: config.scope.clone(),
            url,
            password: optional(&spec.password)?,
            topology,
            // Without its bundle a private server fails the handshake; others need not suffer.
            ca_bundle: optional(&config.spec.ca_bundle).unwrap_or_default(),
            identity,
            key_prefix: spec.key_prefix.as_deref().unwrap_or("cachecar:").into(),
            deadline: spec.timeout(),
            encryption_key: optional(encryption_key)?,
            largest_entry: largest_answer.saturating_add(ENTRY_OVERHEAD),
        })
    }
}

fn is_redis_url(url: &str) -> bool {
    url.into_connection_info().is_ok()
}
