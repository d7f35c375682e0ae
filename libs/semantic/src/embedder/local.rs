//! A model in this process. It loads in the background, and runs off the request threads.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use cachecar_crds::spec::semantic as spec;
use cachecar_vectors::Model;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::task::spawn_blocking;

use super::hub::{self, Hub};
use crate::Reason;

/// The pod's processors are the app's too.
const MOST_THREADS: usize = 4;
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_mins(5);

pub struct Local {
    pub spec: spec::Local,
    model: watch::Sender<Result<Arc<Model>, Reason>>,
    threads: Arc<Semaphore>,
    /// The newest config's client: an edit may bring the authority that a download lacked.
    http: Mutex<reqwest::Client>,
}

impl Local {
    pub fn start(spec: spec::Local, http: &reqwest::Client, state_dir: Option<&Path>) -> Arc<Self> {
        let processors = std::thread::available_parallelism().map_or(1, NonZero::get);
        let local = Arc::new(Self {
            spec,
            model: watch::Sender::new(Err(Reason::EmbedderLoading)),
            threads: Arc::new(Semaphore::new(processors.min(MOST_THREADS))),
            http: Mutex::new(http.clone()),
        });
        let state_dir = state_dir.map(Path::to_owned);
        tokio::spawn(keep_trying(Arc::downgrade(&local), state_dir));
        local
    }

    pub fn use_client(&self, http: &reqwest::Client) {
        *self.http.lock() = http.clone();
    }

    pub fn name(&self) -> &str {
        self.spec.path.as_deref().unwrap_or(self.spec.model())
    }

    pub fn model(&self) -> Result<Arc<Model>, Reason> {
        self.model.borrow().clone()
    }

    /// Waits for the model. `None` if it is no longer wanted.
    pub fn dimension(&self) -> impl Future<Output = Option<usize>> + use<> {
        let mut model = self.model.subscribe();
        async move {
            let model = model.wait_for(Result::is_ok).await.ok()?;
            Some(model.as_ref().ok()?.dimension())
        }
    }

    pub(super) async fn embed(&self, text: &str) -> Result<Vec<f32>, Reason> {
        let (model, text) = (self.model()?, text.to_owned());
        let thread = self.threads.clone().acquire_owned().await;
        let vector = spawn_blocking(move || {
            let _thread = thread;
            model.embed(&text)
        });
        let vector = vector.await.map_err(|_| Reason::EmbedderRefused)?;
        vector.ok_or(Reason::TooLong)
    }

    async fn load(&self, state_dir: Option<&Path>) -> Result<Model, hub::Error> {
        if let Some(folder) = self.spec.path.clone() {
            return spawn_blocking(move || hub::load_folder(folder.as_ref())).await?;
        }
        let http = self.http.lock().clone();
        Hub::new(&self.spec, http, state_dir)?.load().await
    }
}

async fn keep_trying(local: Weak<Local>, state_dir: Option<PathBuf>) {
    let (mut pause, mut last_cause) = (FIRST_RETRY, String::new());
    while let Some(local) = local.upgrade() {
        let name = local.name();
        match local.load(state_dir.as_deref()).await {
            Ok(model) => {
                local.model.send_modify(|it| *it = Ok(Arc::new(model)));
                return tracing::info!(model = name, "embedding model loaded");
            }
            Err(error) => {
                local
                    .model
                    .send_modify(|it| *it = Err(Reason::EmbedderDown));
                let cause = crate::store::describe(&error);
                if cause != last_cause {
                    tracing::warn!(model = name, cause, "can't load the embedding model");
                    last_cause = cause;
                }
            }
        }
        drop(local);
        tokio::time::sleep(pause).await;
        pause = LAST_RETRY.min(pause * 2);
    }
}
