//! Which provider and operation a path means.

use http::Method;
use http::request::Parts;

use crate::{Dialect, Endpoint};

#[derive(Clone, Copy, Debug)]
pub struct Route<'a> {
    pub dialect: Dialect,
    pub operation: Operation,
    /// Where the path names it.
    pub model: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Chat,
    Responses,
    Embeddings,
    Image,
    ImageEdit,
    Speech,
    Transcription,
    Messages,
    CountTokens,
    Generate,
    GenerateSse,
    GenerateArray,
    Embed,
    EmbedBatch,
    Interaction,
}

impl<'a> Route<'a> {
    pub fn of(head: &'a Parts) -> Option<Self> {
        if head.method != Method::POST {
            return None;
        }
        let segments: Vec<_> = head.uri.path().split('/').skip(1).collect();
        let (dialect, model, operation) = match segments[..] {
            ["v1", "messages"] => (Dialect::Anthropic, None, Operation::Messages),
            ["v1", "messages", "count_tokens"] => (Dialect::Anthropic, None, Operation::CountTokens),
            ["openai", "deployments", deployment, ref rest @ ..] => {
                (Dialect::Azure, Some(deployment), openai(rest)?)
            }
            ["openai", "v1", ref rest @ ..] | ["openai", ref rest @ ..] => {
                (Dialect::Azure, None, openai(rest)?)
            }
            ["v1" | "v1beta" | "v1alpha", "openai", ref rest @ ..] => (Dialect::Gemini, None, openai(rest)?),
            ["v1" | "v1beta" | "v1alpha", "interactions"] => (Dialect::Gemini, None, Operation::Interaction),
            ["v1" | "v1beta" | "v1alpha", "models", call] => {
                let (model, verb) = call.rsplit_once(':')?;
                (Dialect::Gemini, Some(model), gemini(verb, super::query(head, "alt") == Some("sse"))?)
            }
            ["v1", ref rest @ ..] => (Dialect::OpenAi, None, openai(rest)?),
            _ => return None,
        };
        Some(Self { dialect, operation, model })
    }
}

fn openai(path: &[&str]) -> Option<Operation> {
    Some(match path {
        ["chat", "completions"] => Operation::Chat,
        ["responses"] => Operation::Responses,
        ["responses", "input_tokens"] => Operation::CountTokens,
        ["embeddings"] => Operation::Embeddings,
        ["images", "generations"] => Operation::Image,
        ["images", "edits"] => Operation::ImageEdit,
        ["audio", "speech"] => Operation::Speech,
        ["audio", "transcriptions" | "translations"] => Operation::Transcription,
        _ => return None,
    })
}

fn gemini(verb: &str, sse: bool) -> Option<Operation> {
    Some(match verb {
        "generateContent" => Operation::Generate,
        "streamGenerateContent" if sse => Operation::GenerateSse,
        "streamGenerateContent" => Operation::GenerateArray,
        "embedContent" => Operation::Embed,
        "batchEmbedContents" => Operation::EmbedBatch,
        "countTokens" => Operation::CountTokens,
        _ => return None,
    })
}

impl Operation {
    pub fn endpoint(self) -> Endpoint {
        match self {
            Self::Chat => Endpoint::Chat,
            Self::Responses => Endpoint::Responses,
            Self::Embeddings | Self::Embed | Self::EmbedBatch => Endpoint::Embeddings,
            Self::Image | Self::ImageEdit => Endpoint::Images,
            Self::Speech | Self::Transcription => Endpoint::Audio,
            Self::Messages => Endpoint::Messages,
            Self::CountTokens => Endpoint::CountTokens,
            Self::Generate | Self::GenerateSse | Self::GenerateArray => Endpoint::GenerateContent,
            Self::Interaction => Endpoint::Interactions,
        }
    }

    /// Whether the answer is written token by token, and so can be streamed.
    pub fn writes(self) -> bool {
        !matches!(
            self.endpoint(),
            Endpoint::Embeddings | Endpoint::Images | Endpoint::Audio | Endpoint::CountTokens
        )
    }
}
