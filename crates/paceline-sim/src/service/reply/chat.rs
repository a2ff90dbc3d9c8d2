//! OpenAI's chat completions.

use serde_json::{Value, json};

use super::{Answer, Events};

pub(super) fn plain(answer: &Answer) -> Value {
    let message = match &answer.tool {
        Some(tool) => {
            json!({ "role": "assistant", "content": null, "tool_calls": [tool_call(answer, tool, &answer.text())] })
        }
        None => json!({ "role": "assistant", "content": answer.text(), "refusal": null }),
    };
    let choice =
        json!({ "index": 0, "message": message, "logprobs": null, "finish_reason": finish_reason(answer) });
    completion(answer, "chat.completion", &[choice], Some(usage(answer)))
}

pub(super) fn events(answer: &Answer, include_usage: bool) -> Events {
    let chunk = |delta: Value, finish_reason: Option<&str>| {
        let choice = json!({ "index": 0, "delta": delta, "logprobs": null, "finish_reason": finish_reason });
        completion(answer, "chat.completion.chunk", &[choice], None)
    };
    let delta = |text: &str| match &answer.tool {
        Some(tool) => {
            let mut call = tool_call(answer, tool, text);
            call["index"] = 0.into();
            json!({ "tool_calls": [call] })
        }
        None => json!({ "content": text }),
    };
    let mut closing = vec![chunk(json!({}), Some(finish_reason(answer)))];
    if include_usage {
        closing.push(completion(answer, "chat.completion.chunk", &[], Some(usage(answer))));
    }
    Events {
        opening: vec![chunk(json!({ "role": "assistant", "content": "", "refusal": null }), None)],
        content: answer.each_piece(|text| chunk(delta(text), None)),
        closing,
    }
}

fn completion(answer: &Answer, object: &str, choices: &[Value], usage: Option<Value>) -> Value {
    json!({
        "id": format!("chatcmpl-{}", answer.id),
        "object": object,
        "created": answer.created_s(),
        "model": answer.model,
        "choices": choices,
        "usage": usage,
    })
}

fn tool_call(answer: &Answer, name: &str, arguments: &str) -> Value {
    json!({ "id": format!("call_{}", answer.id), "type": "function", "function": { "name": name, "arguments": arguments } })
}

fn finish_reason(answer: &Answer) -> &'static str {
    match answer.tool {
        Some(_) => "tool_calls",
        None if answer.truncated => "length",
        None => "stop",
    }
}

fn usage(answer: &Answer) -> Value {
    json!({
        "prompt_tokens": answer.input_tokens,
        "completion_tokens": answer.output_tokens,
        "total_tokens": answer.total_tokens(),
        "prompt_tokens_details": { "cached_tokens": answer.cached_tokens },
    })
}
