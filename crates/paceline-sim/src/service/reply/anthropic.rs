//! Anthropic's messages.

use serde_json::{Value, json};

use super::{Answer, Events};

pub(super) fn plain(answer: &Answer) -> Value {
    let mut message = opened(answer);
    message["content"] = json!([block(answer, &answer.text(), &answer.arguments())]);
    message["stop_reason"] = stop_reason(answer).into();
    message["usage"]["output_tokens"] = answer.output_tokens.into();
    message
}

pub(super) fn events(answer: &Answer) -> Events {
    let delta = |text: &str| match answer.tool {
        Some(_) => json!({ "type": "input_json_delta", "partial_json": text }),
        None => json!({ "type": "text_delta", "text": text }),
    };
    Events {
        opening: vec![
            json!({ "type": "message_start", "message": opened(answer) }),
            json!({ "type": "content_block_start", "index": 0, "content_block": block(answer, "", &json!({})) }),
            json!({ "type": "ping" }),
        ],
        content: answer
            .each_piece(|text| json!({ "type": "content_block_delta", "index": 0, "delta": delta(text) })),
        closing: vec![
            json!({ "type": "content_block_stop", "index": 0 }),
            json!({
                "type": "message_delta",
                "delta": { "stop_reason": stop_reason(answer), "stop_sequence": null },
                "usage": { "output_tokens": answer.output_tokens },
            }),
            json!({ "type": "message_stop" }),
        ],
    }
}

fn opened(answer: &Answer) -> Value {
    json!({
        "id": format!("msg_{}", answer.id),
        "type": "message",
        "role": "assistant",
        "model": answer.model,
        "content": [],
        "stop_reason": null,
        "stop_sequence": null,
        "usage": {
            "input_tokens": answer.input_tokens - answer.cached_tokens - answer.cache_write_tokens,
            "cache_creation_input_tokens": answer.cache_write_tokens,
            "cache_read_input_tokens": answer.cached_tokens,
            "output_tokens": answer.output_tokens.min(1),
        },
    })
}

fn block(answer: &Answer, text: &str, input: &Value) -> Value {
    match &answer.tool {
        Some(tool) => {
            json!({ "type": "tool_use", "id": format!("toolu_{}", answer.id), "name": tool, "input": input })
        }
        None => json!({ "type": "text", "text": text }),
    }
}

fn stop_reason(answer: &Answer) -> &'static str {
    match answer.tool {
        Some(_) => "tool_use",
        None if answer.truncated => "max_tokens",
        None => "end_turn",
    }
}
