//! A scripted stand-in for an LLM provider. It records each call and replies as a test says.
//!
//! Unscripted, it answers its Nth call with the text `answer N`, in the shape of the endpoint and
//! streamed if asked, for 10 input and 5 output tokens.

mod reply;
mod shapes;

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method};
use axum::response::Response;
use axum::serve::ListenerExt;
use bytes::Bytes;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

pub use reply::{Gate, Reply};

pub struct Provider {
    address: SocketAddr,
    script: Arc<Mutex<Script>>,
    /// Dropping it stops the server.
    running: Mutex<Option<oneshot::Sender<()>>>,
}

#[derive(Clone, Debug)]
pub struct Call {
    /// Counts from 1.
    pub number: usize,
    pub method: Method,
    pub path: String,
    pub query: Option<String>,
    pub headers: HeaderMap,
    pub body: Bytes,
}

type Rule = Arc<dyn Fn(&Call) -> Reply + Send + Sync>;

#[derive(Default)]
struct Script {
    calls: Vec<Call>,
    queue: VecDeque<Reply>,
    rule: Option<Rule>,
    cancelled: usize,
}

impl Provider {
    pub async fn start() -> Self {
        Self::start_on(Ipv4Addr::LOCALHOST.into()).await
    }

    pub async fn start_on(ip: IpAddr) -> Self {
        let listener = TcpListener::bind((ip, 0)).await.unwrap();
        let address = listener.local_addr().unwrap();
        let provider = Self {
            address,
            script: Arc::default(),
            running: Mutex::default(),
        };
        provider.serve(listener);
        provider
    }

    /// The origin, with no path.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Queues replies for the next calls.
    pub fn script(&self, replies: impl IntoIterator<Item = Reply>) {
        self.script.lock().unwrap().queue.extend(replies);
    }

    /// Sets how to reply when nothing is queued.
    pub fn always(&self, rule: impl Fn(&Call) -> Reply + Send + Sync + 'static) {
        self.script.lock().unwrap().rule = Some(Arc::new(rule));
    }

    pub fn calls(&self) -> Vec<Call> {
        self.script.lock().unwrap().calls.clone()
    }

    /// Frees the record of a long run. Calls are then numbered from 1 again.
    pub fn forget_calls(&self) {
        self.script.lock().unwrap().calls.clear();
    }

    pub fn last_call(&self) -> Call {
        self.script
            .lock()
            .unwrap()
            .calls
            .last()
            .expect("the provider was called")
            .clone()
    }

    pub fn count(&self) -> usize {
        self.script.lock().unwrap().calls.len()
    }

    pub async fn wait_for_calls(&self, count: usize) {
        let what = format!("the provider has had {count} calls");
        crate::eventually(&what, async || self.count() >= count).await;
    }

    /// How many callers hung up while a reply waited at a [`Gate`].
    pub fn cancelled(&self) -> usize {
        self.script.lock().unwrap().cancelled
    }

    /// Closes idle connections and refuses new ones.
    pub async fn stop(&self) {
        self.running.lock().unwrap().take();
        let refuses = async || tokio::net::TcpStream::connect(self.address).await.is_err();
        crate::eventually("the provider refuses connections", refuses).await;
    }

    pub async fn restart(&self) {
        self.serve(TcpListener::bind(self.address).await.unwrap());
    }

    fn serve(&self, listener: TcpListener) {
        let (running, stopped) = oneshot::channel();
        *self.running.lock().unwrap() = Some(running);
        let app = axum::Router::new()
            .fallback(answer)
            .with_state(self.script.clone());
        let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
        let server =
            axum::serve(listener, app).with_graceful_shutdown(async { drop(stopped.await) });
        tokio::spawn(server.into_future());
    }
}

async fn answer(State(script): State<Arc<Mutex<Script>>>, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    let body = axum::body::to_bytes(body, usize::MAX)
        .await
        .unwrap_or_default();
    let (call, queued, rule) = {
        let mut script = script.lock().unwrap();
        let call = Call {
            number: script.calls.len() + 1,
            method: parts.method,
            path: parts.uri.path().into(),
            query: parts.uri.query().map(Into::into),
            headers: parts.headers,
            body,
        };
        script.calls.push(call.clone());
        (call, script.queue.pop_front(), script.rule.clone())
    };
    let reply = queued
        .or_else(|| Some(rule?(&call)))
        .unwrap_or_else(Reply::numbered);
    reply
        .send(
            &call,
            Arc::new(move || script.lock().unwrap().cancelled += 1),
        )
        .await
}

impl Call {
    /// `Null` if the body is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}
