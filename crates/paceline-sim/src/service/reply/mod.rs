//! Successful replies, in the shapes that the official SDKs read.

mod answer;
mod anthropic;
mod chat;
mod framing;
mod gemini;
mod interactions;
mod media;
mod responses;

use bytes::Bytes;
use http::request::Parts;
use http::{Response, StatusCode};
use serde_json::{Value, json};

pub(super) use answer::Answer;
use framing::Framing;

use super::request::{Ask, Operation};
use super::{ReplyBody, complaint, respond_json};
use crate::Dialect;

/// A stream's events: one of `content` for each piece of the answer.
struct Events {
    opening: Vec<Value>,
    content: Vec<Value>,
    closing: Vec<Value>,
}

/// [`Events`] as they go over the wire.
pub(super) struct Script {
    pub framing: Framing,
    pub opening: Bytes,
    pub content: Vec<Bytes>,
    pub closing: Bytes,
}

/// The content type and the body.
pub(super) fn plain(ask: &Ask, answer: &Answer) -> (&'static str, Bytes) {
    let body = match ask.operation {
        Operation::Chat => chat::plain(answer),
        Operation::Responses => responses::plain(answer),
        Operation::Messages => anthropic::plain(answer),
        Operation::Generate | Operation::GenerateSse | Operation::GenerateArray => gemini::plain(answer),
        Operation::Interaction => interactions::plain(answer),
        Operation::Embeddings => media::embeddings(ask),
        Operation::Embed => json!({ "embedding": media::gemini_embedding() }),
        Operation::EmbedBatch => media::gemini_embeddings(ask),
        Operation::Image | Operation::ImageEdit => media::images(ask, answer),
        Operation::Speech => return ("audio/wav", Bytes::from_static(media::SILENCE)),
        Operation::Transcription => json!({ "text": "This is a simulated transcript." }),
        Operation::CountTokens if ask.dialect == Dialect::Gemini => {
            json!({ "totalTokens": answer.input_tokens })
        }
        Operation::CountTokens => json!({ "input_tokens": answer.input_tokens }),
    };
    ("application/json", body.to_string().into())
}

pub(super) fn script(ask: &Ask, answer: &Answer) -> Script {
    let (framing, events) = match ask.operation {
        Operation::Chat => {
            (Framing::Chat, chat::events(answer, ask.body["stream_options"]["include_usage"] == true))
        }
        Operation::Responses => (Framing::Named, responses::events(answer)),
        Operation::Messages => (Framing::Named, anthropic::events(answer)),
        Operation::Interaction => (Framing::Interaction, interactions::events(answer)),
        Operation::GenerateArray => (Framing::Array, gemini::events(answer)),
        _ => (Framing::Gemini, gemini::events(answer)),
    };
    framing.script(&events)
}

/// Endpoints that no limit covers.
pub(super) fn unmetered(head: &Parts) -> Response<ReplyBody> {
    let reply = match (head.method.as_str(), head.uri.path()) {
        ("GET", "/v1/models" | "/v1beta/models") => models(head),
        (method, path) => {
            return complaint(StatusCode::NOT_FOUND, &format!("The simulator has no {method} {path}."));
        }
    };
    respond_json(StatusCode::OK, &reply)
}

/// All three providers list models at the same path.
fn models(head: &Parts) -> Value {
    if head.headers.contains_key("x-goog-api-key") || head.uri.path().starts_with("/v1beta") {
        json!({ "models": [{ "name": "models/gemini-2.5-flash" }] })
    } else if head.headers.contains_key("anthropic-version") {
        json!({ "data": [{ "type": "model", "id": "claude-haiku-4-5" }], "has_more": false })
    } else {
        json!({ "object": "list", "data": [{ "object": "model", "id": "gpt-4o-mini", "owned_by": "system" }] })
    }
}
