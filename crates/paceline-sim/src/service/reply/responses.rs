//! OpenAI's Responses API.

use serde_json::{Value, json};

use super::{Answer, Events};

pub(super) fn plain(answer: &Answer) -> Value {
    let mut response = opened(answer);
    response["output"] = json!([item(answer, Some(&answer.text()))]);
    response["status"] = if answer.truncated { "incomplete" } else { "completed" }.into();
    if answer.truncated {
        response["incomplete_details"] = json!({ "reason": "max_output_tokens" });
    }
    response["usage"] = json!({
        "input_tokens": answer.input_tokens,
        "input_tokens_details": { "cached_tokens": answer.cached_tokens, "cache_write_tokens": 0 },
        "output_tokens": answer.output_tokens,
        "output_tokens_details": { "reasoning_tokens": 0 },
        "total_tokens": answer.total_tokens(),
    });
    response
}

pub(super) fn events(answer: &Answer) -> Events {
    let text = answer.text();
    let of_response =
        |kind: &str, response: Value| json!({ "type": format!("response.{kind}"), "response": response });
    let of_item = |kind: &str, field: &str, value: Value| {
        let mut event = json!({ "type": format!("response.{kind}"), "output_index": 0, field: value });
        if field != "item" {
            event["item_id"] = item_id(answer).into();
            event["content_index"] = 0.into();
        }
        event
    };
    let mut opening = vec![
        of_response("created", opened(answer)),
        of_response("in_progress", opened(answer)),
        of_item("output_item.added", "item", item(answer, None)),
    ];
    let (delta, mut closing) = if answer.tool.is_some() {
        (
            "function_call_arguments.delta",
            vec![of_item("function_call_arguments.done", "arguments", json!(text))],
        )
    } else {
        opening.push(of_item("content_part.added", "part", part("")));
        let done = of_item("output_text.done", "text", json!(text));
        ("output_text.delta", vec![done, of_item("content_part.done", "part", part(&text))])
    };
    closing.push(of_item("output_item.done", "item", item(answer, Some(&text))));
    closing.push(of_response(if answer.truncated { "incomplete" } else { "completed" }, plain(answer)));
    let mut content = answer.each_piece(|text| of_item(delta, "delta", text.into()));
    for (number, event) in opening.iter_mut().chain(&mut content).chain(&mut closing).enumerate() {
        event["sequence_number"] = number.into();
    }
    Events { opening, content, closing }
}

fn opened(answer: &Answer) -> Value {
    json!({
        "id": format!("resp_{}", answer.id),
        "object": "response",
        "created_at": answer.created_s(),
        "status": "in_progress",
        "error": null,
        "model": answer.model,
        "output": [],
        "parallel_tool_calls": true,
        "tool_choice": "auto",
        "tools": [],
        "usage": null,
    })
}

/// The one output item, finished if `text` is given.
fn item(answer: &Answer, text: Option<&str>) -> Value {
    let status = if text.is_some() { "completed" } else { "in_progress" };
    match &answer.tool {
        Some(tool) => json!({
            "id": item_id(answer), "type": "function_call", "status": status,
            "call_id": format!("call_{}", answer.id), "name": tool, "arguments": text.unwrap_or_default(),
        }),
        None => json!({
            "id": item_id(answer), "type": "message", "status": status,
            "role": "assistant", "content": text.map(part).as_slice(),
        }),
    }
}

fn item_id(answer: &Answer) -> String {
    format!("{}_{}", if answer.tool.is_some() { "fc" } else { "msg" }, answer.id)
}

fn part(text: &str) -> Value {
    json!({ "type": "output_text", "text": text, "annotations": [] })
}
