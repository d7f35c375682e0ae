//! The routes that are never cached.
//!
//! With no chain they pass through, so that a whole SDK works. With one, most would be a way round
//! it, so only those that can be checked, or that carry no text, are served.

use axum::body::Body;
use cachecar_core::{ApiError, Purpose, Record};
use cachecar_guardrails::Prompted;
use cachecar_wire::{
    Answer, Api, Endpoint, Event, Request, could_climb, is_within, messages, responses,
};
use http::header::{ACCEPT_ENCODING, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::request::Parts;
use http::{Method, StatusCode};
use hyper::body::Incoming;

use super::{body, caller};
use crate::Response;
use crate::gateway::{Gateway, Loaded};
use crate::pipeline::respond;

#[derive(Debug, PartialEq)]
enum Route {
    Usage,
    CountTokens(Endpoint),
    /// A stored or background response, which must pass the output steps.
    StoredResponse,
    ModelList,
    PassThrough,
    Closed,
}

/// `unguarded` is `None` when no chain is in force.
fn route(api: Api, method: &Method, path: &str, unguarded: Option<&[String]>) -> Route {
    let segments: Vec<_> = path.split('/').skip(2).collect();
    match (api, method, &segments[..], unguarded) {
        (_, &Method::GET, ["usage"], _) => Route::Usage,
        (Api::Anthropic, &Method::POST, ["messages", "count_tokens"], _) => {
            Route::CountTokens(messages::ENDPOINT)
        }
        (Api::OpenAi, &Method::POST, ["responses", "input_tokens"], _) => {
            Route::CountTokens(responses::ENDPOINT)
        }
        (.., None) => Route::PassThrough,
        (Api::OpenAi, &Method::GET, ["responses", _], _)
        | (Api::OpenAi, &Method::POST, ["responses", _, "cancel"], _) => Route::StoredResponse,
        (_, &Method::GET, ["models", ..], _) => Route::ModelList,
        (_, &Method::POST, ..) if Endpoint::resembles_one(path) => Route::Closed,
        (.., Some(open)) if open.iter().any(|route| is_within(path, route)) => Route::PassThrough,
        _ => Route::Closed,
    }
}

pub async fn serve(
    gateway: &Gateway,
    api: Api,
    path: &str,
    request: http::Request<Incoming>,
) -> Result<Response, ApiError> {
    if could_climb(path) {
        return Err(ApiError::invalid(
            "the path holds a `.` or `..` segment, `\\` or an escaped `%`",
        ));
    }
    let loaded = gateway.loaded()?;
    let (mut head, body) = request.into_parts();
    let query = head.uri.query().map(|query| format!("?{query}"));
    let uri = format!("{path}{}", query.unwrap_or_default()).parse();
    head.uri = uri.map_err(|_| ApiError::invalid("the path is malformed"))?;

    let unguarded = &loaded.config.spec.unguarded_routes[..];
    let unguarded = loaded.policies.any_chain().then_some(unguarded);
    let response = match route(api, &head.method, path, unguarded) {
        Route::Usage => {
            let subtree = caller::user_path(gateway, &head.headers)?;
            let usage = gateway.ledger.own_usage(&subtree, head.uri.query()).await?;
            respond::plain(Answer::json(StatusCode::OK, Event::plain(usage)), None)
        }
        Route::CountTokens(endpoint) => respond::plain(
            count_tokens(gateway, &loaded, endpoint, head, body).await?,
            None,
        ),
        Route::StoredResponse => {
            let answer = stored_response(gateway, &loaded, head).await?;
            respond::plain(answer, Some(responses::ENDPOINT))
        }
        Route::ModelList => pass_through(gateway, &loaded, api, bodiless(head)).await?,
        Route::PassThrough => {
            let request = http::Request::from_parts(head, Body::new(body));
            pass_through(gateway, &loaded, api, request).await?
        }
        Route::Closed => {
            let message = "a guardrail chain is in force and can't check this route; \
                           spec.unguardedRoutes can open it";
            return Err(ApiError::new(
                StatusCode::FORBIDDEN,
                "route_not_guarded",
                message,
            ));
        }
    };
    Ok(respond::bypassed(response, "route"))
}

async fn pass_through(
    gateway: &Gateway,
    loaded: &Loaded,
    api: Api,
    request: http::Request<Body>,
) -> Result<Response, ApiError> {
    let record = Record {
        user_path: caller::user_path(gateway, request.headers())?,
        session: caller::session(request.headers())?,
        // Callers choose paths freely, so none can be a metric's label.
        ..Record::begin(Purpose::App, "other", "other")
    };
    loaded.providers.pass_through(api, request, record).await
}

/// Counts the tokens of the prompt that the provider would really get.
async fn count_tokens(
    gateway: &Gateway,
    loaded: &Loaded,
    endpoint: Endpoint,
    mut head: Parts,
    body: Incoming,
) -> Result<Answer, ApiError> {
    let (body, _held) =
        body::read(body, &mut head.headers, &loaded.limits, &gateway.requests).await?;
    let mut request = caller::request(gateway, endpoint, &head.uri, head.headers, body)?;
    let route = loaded.providers.route(&request)?;
    let target = route.first();
    let models = [&*request.model(), target.model()];
    let policy = loaded
        .policies
        .resolve(&request.user_path, target.provider(), models);
    if let Some(chain) = &policy.chain {
        request = match chain.prompt(request).await? {
            Prompted::Continue(request, _) => request,
            // Fixed text is no token count.
            Prompted::Respond(_) => {
                let message = "a guardrail keeps this prompt from the provider";
                return Err(ApiError::new(
                    StatusCode::BAD_REQUEST,
                    "guardrail_blocked",
                    message,
                ));
            }
        };
    }
    Ok(loaded
        .providers
        .send_to(target, head.uri.path(), &request)
        .await)
}

async fn stored_response(
    gateway: &Gateway,
    loaded: &Loaded,
    mut head: Parts,
) -> Result<Answer, ApiError> {
    head.headers.remove(ACCEPT_ENCODING);
    let request = Request {
        query: head.uri.query().map(Into::into),
        headers: head.headers.clone(),
        user_path: caller::user_path(gateway, &head.headers)?,
        session: caller::session(&head.headers)?,
        ..Request::unchecked(responses::ENDPOINT, "{}")?
    };
    let id = head
        .uri
        .path()
        .split('/')
        .nth(3)
        .unwrap_or_default()
        .to_owned();
    let mut answer = loaded
        .providers
        .fetch(responses::DIALECT, bodiless(head))
        .await?;
    for chain in loaded.policies.chains_for(&request.user_path) {
        answer = chain.fetched(&request, &id, answer).await;
    }
    Ok(answer)
}

/// No step has seen a body on these routes, so none goes upstream.
fn bodiless(mut head: Parts) -> http::Request<Body> {
    head.headers.remove(CONTENT_LENGTH);
    head.headers.remove(TRANSFER_ENCODING);
    http::Request::from_parts(head, Body::empty())
}
