//! Real requests and replies around the simulator, on tokio's clock.

mod batch;
mod cache;
mod control;
mod exchange;
mod fault;
mod log;
mod reply;
mod request;
mod upload;

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body::Body;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::time::Instant;

pub use batch::{BatchSeen, Batching};
pub use fault::{Fault, FaultKind};
pub use log::{Ending, Seen};

use crate::{Change, Config, Record, Simulator};
use cache::PromptCache;
use exchange::Exchange;
use fault::Faults;
use log::Log;
use request::{Ask, Route};

const MAX_BODY: usize = 128 << 20;

/// A reply's body. An error in it is a connection that broke.
pub type ReplyBody = UnsyncBoxBody<Bytes, io::Error>;

/// All the providers behind one origin: the path says which is meant. Clones share their state.
#[derive(Clone, Debug)]
pub struct Service(Arc<Shared>);

/// How long answers are, and how fast they come.
#[derive(Clone, Copy, Debug)]
pub struct Answers {
    /// The time to the first token.
    pub latency: Duration,
    pub per_token: Duration,
    /// The length, unless `max_tokens` is less or the call names one in `x-sim-output-tokens`.
    pub tokens: u64,
    /// The latency varies by this part of itself, either way.
    pub jitter: f64,
}

#[derive(Debug)]
struct Shared {
    started: Instant,
    answers: Answers,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    simulator: Simulator,
    batches: batch::Batches,
    faults: Faults,
    cache: PromptCache,
    log: Log,
    rng: fastrand::Rng,
}

impl Default for Answers {
    fn default() -> Self {
        Self {
            latency: Duration::from_millis(300),
            per_token: Duration::from_millis(10),
            tokens: 40,
            jitter: 0.2,
        }
    }
}

impl Service {
    pub fn new(config: Config, answers: Answers) -> Self {
        let state = State {
            rng: fastrand::Rng::with_seed(config.seed),
            simulator: Simulator::new(config),
            batches: batch::Batches::default(),
            faults: Faults::default(),
            cache: PromptCache::default(),
            log: Log::default(),
        };
        Self(Arc::new(Shared { started: Instant::now(), answers, state: Mutex::new(state) }))
    }

    /// Answers one request. An error is a connection that closed without a reply.
    pub async fn answer<B>(&self, request: Request<B>) -> io::Result<Response<ReplyBody>>
    where
        B: Body<Error: Into<Box<dyn Error + Send + Sync>>>,
    {
        let (head, body) = request.into_parts();
        let body = match Limited::new(body, MAX_BODY).collect().await {
            Ok(body) => body.to_bytes(),
            Err(error) if error.is::<LengthLimitError>() => {
                return Ok(complaint(StatusCode::PAYLOAD_TOO_LARGE, "The request is larger than 128 MiB."));
            }
            Err(error) => return Err(io::Error::other(error)),
        };
        if let Some(command) = head.uri.path().strip_prefix("/sim/") {
            return Ok(control::answer(self, &head.method, command, &body));
        }
        if let Some(response) = upload::answer(&head, &body) {
            return Ok(response);
        }
        match Route::of(&head) {
            Some(route) => Exchange::run(self.clone(), Ask::read(route, &head, &body)).await,
            None => batch::answer(self, &head, &body).unwrap_or_else(|| Ok(reply::unmetered(&head))),
        }
    }

    /// Makes the next calls that match fail. Faults are used in the order given.
    pub fn order(&self, fault: Fault) {
        self.state().faults.add(fault);
    }

    /// Makes `change` take effect `after` this long.
    pub fn change(&self, after: Duration, change: Change) {
        self.state().simulator.schedule(self.now().saturating_add(after), change);
    }

    pub fn record(&self) -> Record {
        self.state().simulator.record()
    }

    /// The latest 10,000 calls to a model, oldest first.
    pub fn calls(&self) -> Vec<Seen> {
        self.state().log.calls()
    }

    fn now(&self) -> Duration {
        self.0.started.elapsed()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock()
    }
}

impl<B> tower_service::Service<Request<B>> for Service
where
    B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
{
    type Response = Response<ReplyBody>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let service = self.clone();
        Box::pin(async move { service.answer(request).await })
    }
}

fn whole(bytes: impl Into<Bytes>) -> ReplyBody {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

fn respond(status: StatusCode, content_type: &'static str, body: ReplyBody) -> Response<ReplyBody> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn respond_json(status: StatusCode, body: &Value) -> Response<ReplyBody> {
    respond(status, "application/json", whole(body.to_string()))
}

/// An error that belongs to no provider, in a shape from which every SDK reads the message.
fn complaint(status: StatusCode, message: &str) -> Response<ReplyBody> {
    respond_json(
        status,
        &json!({ "type": "error", "error": { "type": "invalid_request_error", "message": message } }),
    )
}
