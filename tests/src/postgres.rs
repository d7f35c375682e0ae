//! A real PostgreSQL server on loopback, with its own data directory.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

/// The installation on PATH, and of several the one with pgvector.
static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let lacks_pgvector = |directory: &PathBuf| {
        let share = Command::new(directory.join("pg_config"))
            .arg("--sharedir")
            .output();
        !share.is_ok_and(|share| {
            PathBuf::from(String::from_utf8_lossy(&share.stdout).trim())
                .join("extension/vector.control")
                .exists()
        })
    };
    std::env::split_paths(&path)
        .filter(|directory| directory.join("initdb").exists())
        .min_by_key(lacks_pgvector)
        .expect("initdb is on PATH")
});

pub struct Postgres {
    server: Child,
    port: u16,
    directory: TempDir,
}

impl Postgres {
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    /// Puts `files`, by name and content, into the data directory first. Settings go in
    /// `postgresql.auto.conf`.
    pub async fn start_with(files: &[(&str, &str)]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let data = directory.path().join("data");
        let mut initdb = unprivileged("initdb");
        initdb
            .args(["--username=postgres", "--auth=trust", "--encoding=UTF8"])
            .args(["--locale=C", "--no-sync", "--wal-segsize=1"])
            .arg(&data);
        output(initdb).await;
        for (name, content) in files {
            fs::write(data.join(name), content).unwrap();
            fs::set_permissions(data.join(name), fs::Permissions::from_mode(0o600)).unwrap();
        }
        // Another test can take the port before the server binds it.
        for _ in 0..5 {
            let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr();
            let port = address.unwrap().port();
            if let Some(server) = launch(&directory, port).await {
                return Self {
                    server,
                    port,
                    directory,
                };
            }
        }
        panic!("PostgreSQL did not start: {}", log(&directory));
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }

    /// Runs statements. Returns a line for each row, with `|` between its columns.
    pub async fn sql(&self, statements: &str) -> String {
        let mut psql = Command::new(PROGRAMS.join("psql"));
        psql.args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only"])
            .args(["--command", statements, &self.url()]);
        output(psql).await
    }

    /// Makes the server hang: connections stay open and nothing answers.
    pub fn freeze(&self) {
        self.signal_all(Signal::STOP);
    }

    pub fn thaw(&self) {
        self.signal_all(Signal::CONT);
    }

    /// Ends the server as a crash would. Its data stays for `restart`.
    pub fn stop(&mut self) {
        if matches!(self.server.try_wait(), Ok(None)) {
            self.thaw();
            let _ = kill_process(Pid::from_child(&self.server), Signal::QUIT);
            let _ = self.server.wait();
        }
    }

    pub async fn restart(&mut self) {
        self.stop();
        self.server = launch(&self.directory, self.port)
            .await
            .unwrap_or_else(|| panic!("PostgreSQL did not restart: {}", log(&self.directory)));
    }

    /// Each backend leads a process group of its own, so they are signalled one by one.
    fn signal_all(&self, signal: Signal) {
        let id = self.server.id();
        let _ = kill_process(Pid::from_child(&self.server), signal);
        let children = fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap();
        for child in children.split_whitespace() {
            let child = Pid::from_raw(child.parse().unwrap()).unwrap();
            // It may have ended since.
            let _ = kill_process(child, signal);
        }
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}

/// `None` if the server ended before it was ready.
async fn launch(directory: &TempDir, port: u16) -> Option<Child> {
    let mut server = unprivileged("postgres")
        .arg("-D")
        .arg(directory.path().join("data"))
        .args(["-F", "-h", "127.0.0.1", "-k", "", "-p", &port.to_string()])
        .args(["--shared_buffers=32MB", "--dynamic_shared_memory_type=mmap"])
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(File::create(directory.path().join("log")).unwrap())
        .spawn()
        .unwrap();
    while server.try_wait().unwrap().is_none() {
        if log(directory).contains("ready to accept connections") {
            return Some(server);
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    None
}

fn log(directory: &TempDir) -> String {
    fs::read_to_string(directory.path().join("log")).unwrap()
}

/// PostgreSQL refuses to run as root, so root runs it under another ID in a user namespace.
fn unprivileged(program: &str) -> Command {
    let program = PROGRAMS.join(program);
    if !geteuid().is_root() {
        return Command::new(program);
    }
    let mut command = Command::new("unshare");
    command.args(["--user", "--map-user=65534"]).arg(program);
    command
}

async fn output(command: Command) -> String {
    let output = tokio::process::Command::from(command).output().await;
    let output = output.unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{errors}");
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

#[tokio::test]
async fn the_server_hangs_while_frozen_and_keeps_its_data_over_a_restart() {
    let mut postgres = Postgres::start().await;
    postgres.sql("CREATE TABLE kept AS SELECT 7").await;
    postgres.freeze();
    let asked = tokio::time::timeout(Duration::from_millis(300), postgres.sql("SELECT 1"));
    assert!(asked.await.is_err());
    postgres.thaw();
    postgres.restart().await;
    assert_eq!(postgres.sql("SELECT * FROM kept").await, "7");
}
