//! A TCP relay on loopback, with which a test cuts one client off from a server.

use std::pin::pin;

use tokio::io::copy;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

pub struct Cable {
    port: u16,
    state: watch::Sender<State>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Whole,
    Cut,
    Stalled,
    HoldingReplies,
}

impl Cable {
    pub async fn to(server_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let (state, watching) = watch::channel(State::Whole);
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, server_port, watching.clone()));
            }
        });
        Self { port, state }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Closes every connection, and each new one.
    pub fn cut(&self) {
        self.state.send_replace(State::Cut);
    }

    /// Keeps connections open and passes nothing on, as a server that hangs would.
    pub fn stall(&self) {
        self.state.send_replace(State::Stalled);
    }

    /// Passes on what the client sends, and nothing that the server does.
    pub fn hold_replies(&self) {
        self.state.send_replace(State::HoldingReplies);
    }

    pub fn mend(&self) {
        self.state.send_replace(State::Whole);
    }
}

async fn relay(mut client: TcpStream, port: u16, mut state: watch::Receiver<State>) -> Option<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await.ok()?;
    client
        .set_nodelay(true)
        .and(server.set_nodelay(true))
        .ok()?;
    let (mut from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = server.split();
    let mut commands = pin!(copy(&mut from_client, &mut to_server));
    let mut replies = pin!(copy(&mut from_server, &mut to_client));
    loop {
        let now = *state.borrow_and_update();
        if now == State::Cut {
            return None;
        }
        tokio::select! {
            biased;
            changed = state.changed() => changed.ok()?,
            _ = &mut commands, if now != State::Stalled => return None,
            _ = &mut replies, if now == State::Whole => return None,
        }
    }
}
