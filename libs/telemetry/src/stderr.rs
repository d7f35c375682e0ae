//! Standard error, written by a thread of its own, so that a reader which stalls holds up nothing.
//!
//! tracing-appender bounds lines and not bytes, and at exit it prints to a stream that may be the
//! stalled one.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::{LazyLock, Once};
use std::time::Duration;
use std::{mem, thread};

use opentelemetry::metrics::Meter;
use parking_lot::{Condvar, Mutex};

/// In bytes: some thousands of lines.
const MOST_WAITING: usize = 512 << 10;
const FLUSH: Duration = Duration::from_secs(1);

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    waiting: Vec::new(),
    is_writing: false,
    dropped: 0,
});
static CHANGED: Condvar = Condvar::new();

/// A file has no reader to wait for, and written at once it has each line even after a kill.
static IS_FILE: LazyLock<bool> = LazyLock::new(|| {
    let file = io::stderr().as_fd().try_clone_to_owned().map(File::from);
    file.and_then(|it| it.metadata())
        .is_ok_and(|it| it.is_file())
});

struct Queue {
    waiting: Vec<u8>,
    is_writing: bool,
    /// In lines, since the start.
    dropped: u64,
}

/// Takes a whole line in each write.
pub struct Stderr;

impl Stderr {
    pub fn get() -> Self {
        static WRITER: Once = Once::new();
        if !*IS_FILE {
            WRITER.call_once(|| drop(thread::spawn(write_queued)));
        }
        Self
    }
}

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if *IS_FILE {
            return io::stderr().write_all(line).map(|()| line.len());
        }
        let mut queue = QUEUE.lock();
        if queue.waiting.len() < MOST_WAITING {
            queue.waiting.extend_from_slice(line);
            CHANGED.notify_all();
        } else {
            queue.dropped += 1;
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_queued() {
    let mut reported = 0;
    loop {
        let mut queue = QUEUE.lock();
        queue.is_writing = false;
        CHANGED.notify_all();
        CHANGED.wait_while(&mut queue, |queue| queue.waiting.is_empty());
        queue.is_writing = true;
        let (lines, dropped) = (mem::take(&mut queue.waiting), queue.dropped);
        drop(queue);

        if dropped > reported {
            let lines = dropped - mem::replace(&mut reported, dropped);
            tracing::warn!(lines, "log lines were dropped: standard error was not read");
        }
        // There is nowhere to tell of a failure.
        let _ = io::stderr().write_all(&lines);
    }
}

/// Gives queued lines a moment to get out. Call it before the process ends.
pub fn flush_logs() {
    let is_busy = |queue: &mut Queue| queue.is_writing || !queue.waiting.is_empty();
    CHANGED.wait_while_for(&mut QUEUE.lock(), is_busy, FLUSH);
}

pub fn show_drops(meter: &Meter) {
    meter
        .u64_observable_counter("cachecar.log.lines_dropped")
        .with_description("Log lines that were dropped because standard error was not read.")
        .with_callback(|counter| {
            // The SDK may log, which takes the lock too.
            let dropped = QUEUE.lock().dropped;
            counter.observe(dropped, &[]);
        })
        .build();
}
