//! Reading a request.

mod multipart;
mod prompt;
mod route;

use std::io::Read;

use flate2::read::MultiGzDecoder;
use http::header;
use http::request::Parts;
use serde_json::Value;

pub(super) use multipart::field as form_field;
pub(super) use prompt::{Prompt, items};
pub(super) use route::{Operation, Route};

use super::MAX_BODY;
use crate::{Call, Dialect};

/// No answer is longer, whatever is asked for.
const MAX_OUTPUT_TOKENS: u64 = 128_000;
/// OpenAI makes at most this many images for one call.
const MAX_IMAGES: u64 = 10;
const MAX_TOKENS_FIELDS: [&str; 5] = [
    "/max_completion_tokens",
    "/max_tokens",
    "/max_output_tokens",
    "/generationConfig/maxOutputTokens",
    "/generation_config/max_output_tokens",
];

/// What a caller asks for.
#[derive(Debug)]
pub(super) struct Ask {
    pub dialect: Dialect,
    pub operation: Operation,
    pub key: String,
    pub model: String,
    pub stream: bool,
    pub max_tokens: Option<u64>,
    /// The length that `x-sim-output-tokens` asks for.
    pub wanted_tokens: Option<u64>,
    pub prompt: Prompt,
    /// `Null` for a form.
    pub body: Value,
    /// Why the request is invalid.
    pub flaw: Option<&'static str>,
}

impl Ask {
    pub fn read(route: Route<'_>, head: &Parts, bytes: &[u8]) -> Self {
        let Route { dialect, operation, model } = route;
        let form_model = form_field(head, bytes, "model").map(String::from_utf8_lossy);
        let is_form = matches!(operation, Operation::Transcription | Operation::ImageEdit);
        let body = parse(head, bytes).filter(Value::is_object).unwrap_or_default();
        let model = model.or(body["model"].as_str()).or(form_model.as_deref()).unwrap_or_default();
        // Anthropic's OpenAI-compatible endpoint has OpenAI's own path, so only the model tells them apart.
        let is_claude =
            dialect == Dialect::OpenAi && operation == Operation::Chat && model.starts_with("claude");
        let dialect = if is_claude { Dialect::Anthropic } else { dialect };
        let max_tokens = MAX_TOKENS_FIELDS.iter().find_map(|field| body.pointer(field)?.as_u64());
        let flaw = if body.is_null() && !is_form {
            Some("The body is not a JSON object.")
        } else if model.is_empty() {
            Some("model: Field required")
        } else if operation == Operation::Messages && max_tokens.is_none() {
            Some("max_tokens: Field required")
        } else {
            missing_prompt(operation, &body)
        };
        let key = key(head).to_owned();
        let mut prompt =
            Prompt::of(&body, dialect, (operation == Operation::Messages).then_some((&key, model)));
        let flaw = flaw.or(prompt.prefixes.flaw);
        if matches!(operation, Operation::Image | Operation::ImageEdit) {
            prompt.images = body["n"].as_u64().unwrap_or(1).min(MAX_IMAGES);
        }
        Self {
            dialect,
            operation,
            model: model.strip_prefix("models/").unwrap_or(model).to_owned(),
            stream: match operation {
                Operation::GenerateSse | Operation::GenerateArray => true,
                Operation::Generate => false,
                _ => operation.writes() && body["stream"] == true,
            },
            max_tokens,
            wanted_tokens: text_header(head, "x-sim-output-tokens").and_then(|tokens| tokens.parse().ok()),
            key,
            prompt,
            body,
            flaw,
        }
    }

    /// The length of the answer if nothing cut it short, and its true length.
    pub fn lengths(&self, usual: u64) -> (u64, u64) {
        let wanted = if self.operation.writes() { self.wanted_tokens.unwrap_or(usual) } else { 0 };
        (wanted, wanted.min(self.max_tokens.unwrap_or(u64::MAX)).min(MAX_OUTPUT_TOKENS))
    }

    pub fn call(&self, cached_tokens: u64, output_tokens: u64) -> Call<'_> {
        Call {
            dialect: self.dialect,
            endpoint: self.operation.endpoint(),
            key: &self.key,
            model: &self.model,
            input_tokens: self.prompt.tokens,
            characters: self.prompt.characters,
            cached_tokens,
            images: self.prompt.images,
            max_tokens: self.max_tokens,
            output_tokens,
            stream: self.stream,
        }
    }
}

fn parse(head: &Parts, bytes: &[u8]) -> Option<Value> {
    if text_header(head, header::CONTENT_ENCODING.as_str()) != Some("gzip") {
        return serde_json::from_slice(bytes).ok();
    }
    let mut plain = Vec::new();
    MultiGzDecoder::new(bytes).take(MAX_BODY as u64).read_to_end(&mut plain).ok()?;
    serde_json::from_slice(&plain).ok()
}

fn missing_prompt(operation: Operation, body: &Value) -> Option<&'static str> {
    use Operation::{Chat, Embeddings, Generate, GenerateArray, GenerateSse, Interaction, Messages, Speech};
    let (field, flaw) = match operation {
        Chat | Messages => ("messages", "messages: Field required"),
        Generate | GenerateSse | GenerateArray => ("contents", "contents is not specified"),
        Embeddings | Speech | Interaction => ("input", "input: Field required"),
        _ => return None,
    };
    body[field].is_null().then_some(flaw)
}

pub(super) fn key(head: &Parts) -> &str {
    let bearer = || text_header(head, "authorization")?.strip_prefix("Bearer ");
    let named =
        ["x-api-key", "x-goog-api-key", "api-key"].into_iter().find_map(|name| text_header(head, name));
    named.or_else(bearer).or_else(|| query(head, "key")).unwrap_or_default()
}

fn text_header<'a>(head: &'a Parts, name: &str) -> Option<&'a str> {
    head.headers.get(name)?.to_str().ok()
}

pub(super) fn query<'a>(head: &'a Parts, name: &str) -> Option<&'a str> {
    head.uri.query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}
