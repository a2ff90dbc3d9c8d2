//! Gemini's generateContent.

use serde_json::{Value, json};

use super::{Answer, Events};

pub(super) fn plain(answer: &Answer) -> Value {
    finished(answer, &part(answer, &answer.text()))
}

pub(super) fn events(answer: &Answer) -> Events {
    Events {
        opening: Vec::new(),
        content: answer.each_piece(|text| chunk(answer, &part(answer, text))),
        closing: vec![finished(answer, &json!({ "text": "" }))],
    }
}

fn part(answer: &Answer, text: &str) -> Value {
    match &answer.tool {
        Some(tool) => json!({ "functionCall": { "name": tool, "args": answer.arguments() } }),
        None => json!({ "text": text }),
    }
}

fn chunk(answer: &Answer, part: &Value) -> Value {
    let mut chunk = json!({
        "candidates": [{ "content": { "role": "model", "parts": [part] }, "index": 0 }],
        "usageMetadata": { "promptTokenCount": answer.input_tokens, "totalTokenCount": answer.input_tokens },
        "modelVersion": answer.model,
        "responseId": answer.id,
    });
    if let Some(time) = answer.retirement.and_then(|time| jiff::Timestamp::try_from(time).ok()) {
        chunk["modelStatus"] = json!({ "modelStage": "LEGACY", "retirementTime": time.to_string() });
    }
    chunk
}

fn finished(answer: &Answer, part: &Value) -> Value {
    let mut reply = chunk(answer, part);
    reply["candidates"][0]["finishReason"] = if answer.truncated { "MAX_TOKENS" } else { "STOP" }.into();
    reply["usageMetadata"]["candidatesTokenCount"] = answer.output_tokens.into();
    reply["usageMetadata"]["totalTokenCount"] = answer.total_tokens().into();
    reply
}
