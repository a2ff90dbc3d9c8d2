//! Gemini's Interactions API.

use serde_json::{Value, json};

use super::{Answer, Events};
use crate::headers::rfc3339;

pub(super) fn plain(answer: &Answer) -> Value {
    let mut interaction = finished(answer);
    let content = json!([{ "type": "text", "text": answer.text() }]);
    interaction["steps"] = json!([step(answer, &content, &answer.arguments())]);
    interaction
}

pub(super) fn events(answer: &Answer) -> Events {
    let delta = |text: &str| match answer.tool {
        Some(_) => json!({ "type": "arguments_delta", "arguments": text }),
        None => json!({ "type": "text", "text": text }),
    };
    Events {
        opening: vec![
            json!({ "event_type": "interaction.created", "interaction": opened(answer) }),
            json!({ "event_type": "interaction.status_update", "interaction_id": answer.id, "status": "in_progress" }),
            json!({ "event_type": "step.start", "index": 0, "step": step(answer, &json!([]), &json!({})) }),
        ],
        content: answer
            .each_piece(|text| json!({ "event_type": "step.delta", "index": 0, "delta": delta(text) })),
        closing: vec![
            json!({ "event_type": "step.stop", "index": 0 }),
            json!({ "event_type": "interaction.completed", "interaction": finished(answer) }),
        ],
    }
}

fn opened(answer: &Answer) -> Value {
    json!({
        "id": answer.id,
        "object": "interaction",
        "model": answer.model,
        "status": "in_progress",
        "created": rfc3339(answer.created),
    })
}

fn finished(answer: &Answer) -> Value {
    let mut interaction = opened(answer);
    interaction["status"] = match answer.tool {
        Some(_) => "requires_action",
        None if answer.truncated => "incomplete",
        None => "completed",
    }
    .into();
    interaction["usage"] = json!({
        "total_input_tokens": answer.input_tokens,
        "total_output_tokens": answer.output_tokens,
        "total_thought_tokens": 0,
        "total_cached_tokens": answer.cached_tokens,
        "total_tokens": answer.total_tokens(),
    });
    interaction
}

fn step(answer: &Answer, content: &Value, arguments: &Value) -> Value {
    match &answer.tool {
        Some(tool) => {
            json!({ "type": "function_call", "id": format!("call_{}", answer.id), "name": tool, "arguments": arguments })
        }
        None => json!({ "type": "model_output", "content": content }),
    }
}
