//! A few threads of their own for work that may never return.
//!
//! A hung volume blocks a thread for good. On the gateway's blocking pool that would starve name
//! lookups for LLM calls, and hold up the runtime's shutdown.

use std::sync::Arc;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;

pub struct Workers {
    /// Only its blocking pool is used, which starts threads on demand and ends idle ones.
    runtime: Option<Runtime>,
    /// Work waits here, where a caller that gives up takes it out of the queue.
    idle: Arc<Semaphore>,
}

impl Workers {
    pub fn new(name: &str, threads: usize) -> Self {
        let runtime = Builder::new_current_thread()
            .thread_name(name)
            .max_blocking_threads(threads)
            .build()
            .expect("a runtime with no driver asks nothing of the system");
        Self {
            runtime: Some(runtime),
            idle: Arc::new(Semaphore::new(threads)),
        }
    }

    /// Once `work` has started it runs to its end, even if this future is dropped.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let permit = self.idle.clone().acquire_owned().await;
        let runtime = self.runtime.as_ref().expect("only `drop` takes it");
        let job = runtime.spawn_blocking(move || {
            let _permit = permit;
            work()
        });
        job.await
            .unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
