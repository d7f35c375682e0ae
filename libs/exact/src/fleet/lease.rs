//! The lease that lets one pod call the provider while the others wait for its answer.
//!
//! It only saves calls. If two pods ever hold it, both call, and each answer is right.

use std::sync::Arc;
use std::time::Duration;

use redis::Cmd;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};

use super::guarded::GuardedConnection;

/// How long the others wait for a holder that has died. A live one keeps renewing.
const TERM: Duration = Duration::from_secs(2);
const RENEWAL: Duration = Duration::from_millis(500);

const FIRST_LOOK: Duration = Duration::from_millis(10);
const SLOWEST_LOOK: Duration = Duration::from_millis(100);

/// Takes the lease unless it is held, and returns its holder. A value that outlasts a term is none
/// of ours.
const TAKE: &str = "
local left, holder = redis.call('PTTL', KEYS[1]), redis.pcall('GETRANGE', KEYS[1], 0, #ARGV[1] - 1)
if left >= 0 and left <= tonumber(ARGV[2]) and type(holder) == 'string' then return holder end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return ARGV[1]";

/// Gives the holder a new term. One of 0 ends the lease.
const EXTEND: &str = "
if redis.pcall('GETRANGE', KEYS[1], 0, #ARGV[1]) ~= ARGV[1] then return 0 end
return redis.call('PEXPIRE', KEYS[1], ARGV[2])";

/// Dropping it frees the pods that wait.
pub struct Lease {
    _held: oneshot::Sender<()>,
}

struct Claimant {
    redis: Arc<GuardedConnection>,
    name: String,
    token: [u8; 16],
}

pub async fn take_or_wait(
    redis: &Arc<GuardedConnection>,
    name: String,
    longest: Duration,
) -> Option<Lease> {
    let claimant = Claimant {
        redis: redis.clone(),
        name,
        token: fastrand::u128(..).to_be_bytes(),
    };
    let holder: Vec<u8> = redis.write(&claimant.script(TAKE, TERM)).await?;
    if holder != claimant.token {
        claimant.wait_for(&holder, Instant::now() + longest).await;
        return None;
    }
    let (held, dropped) = oneshot::channel();
    tokio::spawn(claimant.hold(dropped));
    Some(Lease { _held: held })
}

impl Claimant {
    async fn hold(self, mut dropped: oneshot::Receiver<()>) {
        while timeout(RENEWAL, &mut dropped).await.is_err() {
            self.redis.write::<()>(&self.script(EXTEND, TERM)).await;
        }
        let release = self.script(EXTEND, Duration::ZERO);
        self.redis.write::<()>(&release).await;
    }

    /// Waits for this holder only: following the next would line the waiters up one by one.
    async fn wait_for(&self, holder: &[u8], until: Instant) {
        let mut pause = FIRST_LOOK;
        while let Some(left) = until.checked_duration_since(Instant::now()) {
            sleep(pause.min(left)).await;
            let current = self.redis.read(&self.name, self.token.len()).await;
            if current.is_none_or(|current| current.is_empty() || current != holder) {
                return;
            }
            pause = (pause * 2).min(SLOWEST_LOOK);
        }
    }

    fn script(&self, source: &str, term: Duration) -> Cmd {
        let mut command = redis::cmd("EVAL");
        command.arg(source).arg(1).arg(&self.name);
        command.arg(&self.token[..]).arg(term.as_millis() as u64);
        command
    }
}
