//! Waits for a change to manifest files to be complete.
//!
//! Half of a file can be a valid manifest with no guardrails. So a change must hold still, and for
//! longer where its writer may have more to come.

use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use super::manifests::{Contents, read_files};
use super::writers::Writers;

const STEP: Duration = Duration::from_millis(30);
/// While a writer has a file open. One that never closes it must not hold back an edit for good.
const STILL_IF_OPEN: Duration = Duration::from_mins(1);
/// Where the system does not tell of writers.
const STILL_IF_UNKNOWN: Duration = Duration::from_secs(3);

pub struct Changes {
    files: Vec<PathBuf>,
    writers: Option<Writers>,
    pub contents: Contents,
}

impl Changes {
    pub fn start(files: &[PathBuf]) -> Self {
        Self {
            files: files.to_vec(),
            writers: Writers::watch(files).ok(),
            contents: read_files(files),
        }
    }

    /// The new contents, if the files have changed. It blocks until they have settled.
    pub fn next(&mut self) -> Option<&Contents> {
        // A pipe, such as `-f <(helm template …)`, can be read only once.
        if self.files.iter().any(|it| it.exists() && !it.is_file()) {
            return None;
        }
        let (_, mut latest) = self.look();
        if latest == self.contents {
            return None;
        }
        let mut since = Instant::now();
        while since.elapsed() < self.stillness() {
            thread::sleep(STEP);
            let (is_stirred, again) = self.look();
            if is_stirred || again != latest {
                (latest, since) = (again, Instant::now());
            }
        }
        (latest != self.contents).then(|| {
            self.contents = latest;
            &self.contents
        })
    }

    /// Writers come first, so that a file which they had closed is read whole.
    fn look(&mut self) -> (bool, Contents) {
        let is_stirred = self.writers.as_mut().is_some_and(Writers::update);
        (is_stirred, read_files(&self.files))
    }

    fn stillness(&self) -> Duration {
        match &self.writers {
            Some(writers) if writers.any_is_open() => STILL_IF_OPEN,
            Some(_) => STEP,
            None => STILL_IF_UNKNOWN,
        }
    }
}
