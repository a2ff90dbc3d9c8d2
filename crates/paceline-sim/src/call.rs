//! The facts of one call, as the provider knows them.

use serde::{Deserialize, Serialize};

/// One call, without its JSON.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub dialect: Dialect,
    pub endpoint: Endpoint,
    pub key: &'a str,
    /// The model, or Azure's deployment.
    pub model: &'a str,
    /// The true size of the input, with its cached prefix and images.
    pub input_tokens: u64,
    /// Characters of text, from which providers estimate the input before they have counted it.
    pub characters: u64,
    /// The part of `input_tokens` that is read from the prompt cache.
    pub cached_tokens: u64,
    /// Images in the prompt, or images to make.
    pub images: u64,
    pub max_tokens: Option<u64>,
    /// The true size of the answer.
    pub output_tokens: u64,
    pub stream: bool,
}

impl Call<'static> {
    /// An empty call to the provider that `endpoint` belongs to, to be filled in.
    pub fn to(endpoint: Endpoint) -> Self {
        let (dialect, model) = match endpoint {
            Endpoint::Messages | Endpoint::CountTokens => (Dialect::Anthropic, "claude-haiku-4-5"),
            Endpoint::GenerateContent | Endpoint::Interactions => (Dialect::Gemini, "gemini-2.5-flash"),
            _ => (Dialect::OpenAi, "gpt-4o-mini"),
        };
        Self {
            dialect,
            endpoint,
            key: "sim-key",
            model,
            input_tokens: 0,
            characters: 0,
            cached_tokens: 0,
            images: 0,
            max_tokens: None,
            output_tokens: 0,
            stream: false,
        }
    }
}

/// Whose headers, errors and charging rules apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    OpenAi,
    Azure,
    Anthropic,
    Gemini,
}

/// What is called. `Chat` in the Gemini dialect is its OpenAI-compatible endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Endpoint {
    Chat,
    Responses,
    Embeddings,
    Images,
    Audio,
    Messages,
    /// Counts against no limit.
    CountTokens,
    GenerateContent,
    Interactions,
}
