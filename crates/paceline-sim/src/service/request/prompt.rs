//! The size of a prompt, by a stand-in for the providers' tokenizers: a token for every four ASCII
//! characters, one for every other character, and a flat amount for an image.

use serde_json::{Map, Value};

use crate::Dialect;
use crate::service::cache::Prefixes;

/// The fields that hold a prompt, in the order in which a model reads them.
const FIELDS: [&str; 10] = [
    "system",
    "instructions",
    "systemInstruction",
    "system_instruction",
    "messages",
    "contents",
    "content",
    "requests",
    "input",
    "prompt",
];
/// Fields that hold structure or media, not text.
const NOT_TEXT: [&str; 9] =
    ["role", "type", "model", "data", "file_data", "cache_control", "mimeType", "mime_type", "media_type"];
const TOOL_RESULTS: [&str; 3] = ["tool_result", "function_call_output", "function_result"];

#[derive(Debug, Default)]
pub struct Prompt {
    pub tokens: u64,
    /// Of text alone: estimates leave tools out.
    pub characters: u64,
    pub images: u64,
    /// Whether the conversation already holds a tool's result.
    pub has_tool_result: bool,
    /// Empty but for Anthropic's Messages.
    pub prefixes: Prefixes,
    image_tokens: u64,
}

impl Prompt {
    /// `cached_for` is a key and a model, if the prompt can be cached.
    pub fn of(body: &Value, dialect: Dialect, cached_for: Option<(&str, &str)>) -> Self {
        let image_tokens = match dialect {
            Dialect::OpenAi | Dialect::Azure => 765,
            Dialect::Anthropic => 1568,
            Dialect::Gemini => 258,
        };
        let mut prompt = Self { image_tokens, ..Self::default() };
        let mut prefixes = cached_for.map(Prefixes::of);
        for tool in items(&body["tools"]) {
            let mut unmarked = tool.clone();
            unmarked.as_object_mut().map(|fields| fields.remove("cache_control"));
            prompt.tokens += unmarked.to_string().len() as u64 / 4;
            prefixes.iter_mut().for_each(|prefixes| prefixes.add(&Value::Null, tool, prompt.tokens));
        }
        for part in FIELDS.iter().flat_map(|field| items(&body[field])) {
            let Some(prefixes) = &mut prefixes else {
                prompt.add(part);
                continue;
            };
            for block in part.get("content").map_or(std::slice::from_ref(part), items) {
                prompt.add(block);
                prefixes.add(&part["role"], block, prompt.tokens);
            }
        }
        if let Some((prefixes, (_, model))) = prefixes.zip(cached_for) {
            prompt.prefixes = prefixes;
            prompt.prefixes.finish(&body["cache_control"], model);
        }
        prompt
    }

    fn add(&mut self, value: &Value) {
        match value {
            Value::String(text) => {
                let characters = text.chars().count() as u64;
                let ascii = text.bytes().filter(u8::is_ascii).count() as u64;
                self.characters += characters;
                self.tokens += ascii.div_ceil(4) + characters - ascii;
            }
            // Embeddings take arrays of tokens.
            Value::Number(_) => {
                self.characters += 4;
                self.tokens += 1;
            }
            Value::Array(values) => values.iter().for_each(|value| self.add(value)),
            Value::Object(_) if is_image(value) => {
                self.images += 1;
                self.tokens += self.image_tokens;
            }
            Value::Object(fields) => {
                self.has_tool_result |= is_tool_result(value, fields);
                let texts = fields.iter().filter(|(name, _)| !NOT_TEXT.contains(&name.as_str()));
                texts.for_each(|(_, value)| self.add(value));
            }
            Value::Null | Value::Bool(_) => {}
        }
    }
}

/// The elements of an array, or a lone value as one.
pub fn items(value: &Value) -> &[Value] {
    match value {
        Value::Array(values) => values,
        Value::Null => &[],
        _ => std::slice::from_ref(value),
    }
}

fn is_image(block: &Value) -> bool {
    let media_type = block["mimeType"].as_str().or(block["mime_type"].as_str());
    matches!(block["type"].as_str(), Some("image" | "image_url" | "input_image"))
        || media_type.is_some_and(|media_type| media_type.starts_with("image/"))
}

fn is_tool_result(block: &Value, fields: &Map<String, Value>) -> bool {
    block["role"] == "tool"
        || TOOL_RESULTS.iter().any(|&kind| block["type"] == kind)
        || fields.contains_key("functionResponse")
        || fields.contains_key("function_response")
}
