//! A real Redis or Valkey server on loopback, and a cable to it that a test can cut.

mod cable;

use std::fs::{self, File};
use std::net::TcpListener;
use std::process::{Child, Command};
use std::time::Duration;

use redis::{AsyncConnectionConfig, FromRedisValue, RedisResult, ToRedisArgs};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub use cable::Cable;

use crate::PATIENCE;

pub const REDIS: &str = "redis-server";
pub const VALKEY: &str = "valkey-server";

pub struct Redis {
    server: Child,
    program: &'static str,
    port: u16,
    directory: TempDir,
}

impl Redis {
    pub async fn start() -> Self {
        Self::start_with(REDIS, "").await
    }

    /// `settings` are lines of `redis.conf`; with `sentinel` ones, it runs as a Sentinel. In them,
    /// `$PORT` is the server's port, and `$PORT2` and `$PORT3` are two more that are free.
    pub async fn start_with(program: &'static str, settings: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        // Another test can take a port before the server binds it.
        for _ in 0..5 {
            let port = free_ports();
            let settings = format!("bind 127.0.0.1\nport $PORT\nsave \"\"\n{settings}\n")
                .replace("$PORT3", &(port + 2).to_string())
                .replace("$PORT2", &(port + 1).to_string())
                .replace("$PORT", &port.to_string());
            fs::write(directory.path().join("redis.conf"), settings).unwrap();
            if let Some(server) = launch(program, &directory).await {
                return Self {
                    server,
                    program,
                    port,
                    directory,
                };
            }
        }
        panic!("{program} did not start: {}", log(&directory));
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// The `exact` block of a spec that uses this server, and waits for it however slow it is.
    pub fn spec(&self) -> String {
        let url = self.url();
        format!("exact: {{redis: {{url: '{url}', timeout: 60s}}}}\n")
    }

    /// Runs one command, such as `&["GET", "a"]`.
    pub async fn run<T: FromRedisValue>(&self, words: impl ToRedisArgs) -> T {
        self.try_run(words).await.unwrap()
    }

    pub async fn try_run<T: FromRedisValue>(&self, words: impl ToRedisArgs) -> RedisResult<T> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(PATIENCE))
            .set_response_timeout(Some(PATIENCE));
        let mut connection = redis::Client::open(self.url())?
            .get_multiplexed_async_connection_with_config(&config)
            .await?;
        let mut command = redis::Cmd::new();
        command.arg(words).query_async(&mut connection).await
    }

    /// The names of the answers that it holds.
    pub async fn entries(&self) -> Vec<String> {
        self.run(&["KEYS", "*:entry:*"]).await
    }

    /// Makes the server hang: connections are accepted and nothing answers.
    pub fn freeze(&self) {
        kill_process(Pid::from_child(&self.server), Signal::STOP).unwrap();
    }

    pub fn thaw(&self) {
        kill_process(Pid::from_child(&self.server), Signal::CONT).unwrap();
    }

    /// Ends the server as a crash would.
    pub fn stop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }

    /// It comes back with what the last `SAVE` wrote, or empty.
    pub async fn restart(&mut self) {
        self.stop();
        let server = launch(self.program, &self.directory).await;
        self.server = server.unwrap_or_else(|| panic!("no restart: {}", log(&self.directory)));
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.stop();
    }
}

/// The first of three. They lie below the kernel's own picks, so they stay free over a restart.
fn free_ports() -> u16 {
    let is_free = |port| TcpListener::bind(("127.0.0.1", port)).is_ok();
    std::iter::repeat_with(|| fastrand::u16(5_000..10_000) * 3)
        .find(|first| (*first..first + 3).all(is_free))
        .unwrap()
}

/// `None` if the server ended before it was ready.
async fn launch(program: &str, directory: &TempDir) -> Option<Child> {
    let settings = directory.path().join("redis.conf");
    let is_sentinel = fs::read_to_string(&settings).unwrap().contains("sentinel ");
    let output = File::create(directory.path().join("log")).unwrap();
    let mut server = Command::new(program)
        .arg(settings)
        .args(is_sentinel.then_some("--sentinel"))
        .current_dir(directory)
        .stderr(output.try_clone().unwrap())
        .stdout(output)
        .spawn()
        .unwrap_or_else(|error| panic!("{program} must be on PATH: {error}"));
    while server.try_wait().unwrap().is_none() {
        let log = log(directory);
        if log.contains("Ready to accept connections") || log.contains("+monitor") {
            return Some(server);
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    None
}

fn log(directory: &TempDir) -> String {
    fs::read_to_string(directory.path().join("log")).unwrap()
}
