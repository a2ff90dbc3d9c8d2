//! What the model says, before it is put into a dialect.

use std::time::SystemTime;

use serde_json::{Value, json};

use crate::service::request::{Ask, items};

/// A token each, and four characters on average, as in English.
const WORDS: [&str; 8] = ["Go", " at", " the", " pace", " of", " the", " line", " now."];
const TOKENS_IN_A_PIECE: u64 = 4;

#[derive(Debug)]
pub struct Answer {
    pub id: String,
    pub model: String,
    pub created: SystemTime,
    /// The whole input. The next two are parts of it.
    pub input_tokens: u64,
    pub cached_tokens: u64,
    pub cache_write_tokens: u64,
    pub output_tokens: u64,
    /// The text, or the JSON of the tool's arguments, as a stream would deliver it.
    pub pieces: Vec<Piece>,
    /// The tool that is called.
    pub tool: Option<String>,
    /// Whether `max_tokens` cut it short.
    pub truncated: bool,
    /// When the model is to be retired.
    pub retirement: Option<SystemTime>,
}

#[derive(Debug)]
pub struct Piece {
    pub text: String,
    pub tokens: u64,
}

impl Answer {
    /// Calls the first tool that is offered, until the conversation holds a result; otherwise writes filler.
    pub(in crate::service) fn new(
        ask: &Ask,
        usual_tokens: u64,
        cache: (u64, u64),
        id: u64,
        created: SystemTime,
    ) -> Self {
        let (wanted, output_tokens) = ask.lengths(usual_tokens);
        let tool = first_tool(&ask.body).filter(|_| !ask.prompt.has_tool_result && output_tokens > 0);
        let pieces = match tool {
            Some((_, schema)) => vec![Piece { text: arguments(schema).to_string(), tokens: output_tokens }],
            None => filler(output_tokens),
        };
        Self {
            id: format!("{id:016x}"),
            model: ask.model.clone(),
            created,
            input_tokens: ask.prompt.tokens,
            cached_tokens: cache.0,
            cache_write_tokens: cache.1,
            output_tokens,
            pieces,
            retirement: None,
            truncated: tool.is_none() && output_tokens < wanted,
            tool: tool.map(|(name, _)| name.to_owned()),
        }
    }

    pub fn text(&self) -> String {
        self.pieces.iter().map(|piece| piece.text.as_str()).collect()
    }

    pub fn arguments(&self) -> Value {
        serde_json::from_str(&self.text()).unwrap_or_default()
    }

    pub fn total_tokens(&self) -> u64 {
        self.input_tokens + self.output_tokens
    }

    pub fn created_s(&self) -> u64 {
        self.created.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
    }

    /// One event for each piece.
    pub fn each_piece(&self, event: impl Fn(&str) -> Value) -> Vec<Value> {
        self.pieces.iter().map(|piece| event(&piece.text)).collect()
    }
}

fn filler(tokens: u64) -> Vec<Piece> {
    let piece = |start: u64| {
        let end = tokens.min(start + TOKENS_IN_A_PIECE);
        let space = if start > 0 && start.is_multiple_of(WORDS.len() as u64) { " " } else { "" };
        let words = (start..end).map(|token| WORDS[token as usize % WORDS.len()]);
        Piece { text: [space].into_iter().chain(words).collect(), tokens: end - start }
    };
    (0..tokens).step_by(TOKENS_IN_A_PIECE as usize).map(piece).collect()
}

/// The name and the schema, wherever the dialect keeps them.
fn first_tool(body: &Value) -> Option<(&str, &Value)> {
    if body["tool_choice"] == "none" || body["tool_choice"]["type"] == "none" {
        return None;
    }
    let mut functions = items(&body["tools"]).iter().flat_map(|tool| {
        [tool, &tool["function"], &tool["functionDeclarations"][0], &tool["function_declarations"][0]]
    });
    functions.find_map(|function| {
        let fields = ["parameters", "input_schema", "parametersJsonSchema", "parameters_json_schema"];
        let schema = fields.iter().find_map(|field| function.get(field));
        Some((function["name"].as_str()?, schema.unwrap_or(&Value::Null)))
    })
}

fn arguments(schema: &Value) -> Value {
    let properties = schema["properties"].as_object().into_iter().flatten();
    Value::Object(properties.map(|(name, schema)| (name.clone(), example(schema))).collect())
}

fn example(schema: &Value) -> Value {
    if let Some(choice) = schema["enum"].get(0) {
        return choice.clone();
    }
    // Gemini's schemas name types in capitals.
    match schema["type"].as_str().map(str::to_ascii_lowercase).as_deref() {
        Some("integer" | "number") => json!(1),
        Some("boolean") => json!(true),
        Some("array") => json!([example(&schema["items"])]),
        Some("object") => arguments(schema),
        _ => json!("example"),
    }
}
