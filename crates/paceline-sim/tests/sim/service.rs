//! Real requests in paused time. The official SDKs check the replies' shapes in the tests of the binary.

use std::io;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use paceline_sim::{Answers, Cause, Config, Ending, Fault, FaultKind, Limit, ReplyBody, Service};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use crate::at;

const CHAT: &str = "/v1/chat/completions";
const MESSAGES: &str = "/v1/messages";

fn service(limits: Vec<Limit>) -> Service {
    Service::new(Config { limits, ..Config::default() }, Answers { jitter: 0.0, ..Answers::default() })
}

fn hello(stream: bool) -> Value {
    json!({ "model": "m", "max_tokens": 100, "stream": stream, "messages": [{ "role": "user", "content": "Hello" }] })
}

async fn post(service: &Service, path: &str, body: &Value) -> io::Result<Response<ReplyBody>> {
    let request = Request::post(path).header("authorization", "Bearer key");
    service.answer(request.body(Full::new(Bytes::from(body.to_string()))).expect("a valid request")).await
}

/// What arrived, and whether the body ended cleanly.
async fn read(service: &Service, path: &str, body: &Value) -> (String, bool) {
    let mut body = post(service, path, body).await.expect("a reply").into_body();
    let mut text = String::new();
    while let Some(frame) = body.frame().await {
        let Ok(frame) = frame else { return (text, false) };
        text += &String::from_utf8_lossy(frame.data_ref().expect("no trailers"));
    }
    (text, true)
}

async fn read_json(service: &Service, path: &str, body: &Value) -> Value {
    serde_json::from_str(&read(service, path, body).await.0).expect("JSON")
}

#[tokio::test(start_paused = true)]
async fn an_answer_takes_its_latency_and_its_tokens_time() {
    let (service, start) = (service(vec![Limit::requests(1)]), Instant::now());
    assert_eq!(read_json(&service, CHAT, &hello(false)).await["usage"]["completion_tokens"], 40);
    assert_eq!(start.elapsed(), at(0.7));
    assert_eq!(post(&service, CHAT, &hello(false)).await.unwrap().status(), 429);
    assert_eq!(start.elapsed(), at(0.7));
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_leaves_a_stream_is_charged_no_further() {
    let service = service(vec![Limit::output_tokens(1000)]);
    assert!(timeout(at(0.51), read(&service, MESSAGES, &hello(true))).await.is_err());
    assert_eq!((service.calls()[0].ending, service.record().spending[0].spent), (Ending::Cancelled, 20));
}

#[tokio::test(start_paused = true)]
async fn faults_spoil_streams_as_ordered() {
    let service = service(vec![]);
    for (kind, deltas, error, clean) in [
        (FaultKind::ErrorAfterOpening, 0, true, true),
        (FaultKind::ErrorAfterContent, 5, true, true),
        (FaultKind::Cut, 5, false, false),
        (FaultKind::Truncate, 5, false, true),
    ] {
        service.order(Fault::of(kind));
        let (text, ended) = read(&service, MESSAGES, &hello(true)).await;
        assert!(text.starts_with("event: message_start") && !text.contains("message_stop"), "{kind:?}");
        let seen = (text.matches("text_delta").count(), text.contains("event: error\n"), ended);
        assert_eq!(seen, (deltas, error, clean), "{kind:?}");
    }
    assert!(read(&service, MESSAGES, &hello(true)).await.0.contains("message_stop"));
}

#[tokio::test(start_paused = true)]
async fn calls_can_be_reset_or_stalled() {
    let (service, start) = (service(vec![]), Instant::now());
    service.order(Fault::of(FaultKind::Reset));
    service.order(Fault { wait: Some(at(30.0)), ..Fault::of(FaultKind::StallAfterContent) });
    service.order(Fault::of(FaultKind::Stall));
    assert!(post(&service, CHAT, &hello(false)).await.is_err());
    assert!(read(&service, CHAT, &hello(true)).await.0.ends_with("[DONE]\n\n"));
    assert_eq!(start.elapsed(), at(30.7));
    assert!(timeout(at(86_400.0), post(&service, CHAT, &hello(false))).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn geminis_array_is_json_whole_or_failed() {
    let (service, path) = (service(vec![]), "/v1beta/models/m:streamGenerateContent");
    let body = json!({ "contents": [{ "parts": [{ "text": "Hello" }] }] });
    assert_eq!(read_json(&service, path, &body).await[10]["usageMetadata"]["candidatesTokenCount"], 40);
    for (kind, place) in [(FaultKind::ErrorAfterOpening, 0), (FaultKind::ErrorAfterContent, 5)] {
        service.order(Fault::of(kind));
        assert_eq!(read_json(&service, path, &body).await[place]["error"]["code"], 503);
    }
}

#[tokio::test(start_paused = true)]
async fn a_marked_prefix_is_cached_for_five_minutes() {
    let (service, mut body) = (service(vec![]), hello(false));
    body["system"] =
        json!([{ "type": "text", "text": "word".repeat(2000), "cache_control": { "type": "ephemeral" } }]);
    for (pause, read, written) in [(0.0, 0, 2000), (299.0, 2000, 0), (301.0, 0, 2000)] {
        tokio::time::sleep(at(pause)).await;
        let usage = &read_json(&service, MESSAGES, &body).await["usage"];
        assert_eq!(usage["cache_read_input_tokens"], read);
        assert_eq!(usage["cache_creation_input_tokens"], written);
        assert_eq!(usage["input_tokens"], 2);
    }
}

fn block(text: &str, ttl: Option<&str>) -> Value {
    json!({ "type": "text", "text": text, "cache_control": ttl.map(|ttl| json!({ "type": "ephemeral", "ttl": ttl })) })
}

#[tokio::test(start_paused = true)]
async fn a_mark_finds_an_entry_by_size_distance_and_age() {
    let long = "word".repeat(2000);
    for (model, ttl, pause, blocks_between, read) in [
        ("m", "5m", 0.0, 18, 2000),
        ("m", "5m", 0.0, 19, 0),
        ("m", "1h", 3500.0, 0, 2000),
        ("m", "1h", 3700.0, 0, 0),
        ("claude-haiku-4-5", "5m", 0.0, 0, 0),
    ] {
        let (service, mut body) = (service(vec![]), hello(false));
        (body["model"], body["system"]) = (json!(model), json!([block(&long, Some(ttl))]));
        read_json(&service, MESSAGES, &body).await;
        tokio::time::sleep(at(pause)).await;
        (body["system"], body["cache_control"]) = (json!(long), json!({ "type": "ephemeral" }));
        body["messages"][0]["content"] = json!(vec![block("more", None); blocks_between + 1]);
        let usage = &read_json(&service, MESSAGES, &body).await["usage"];
        assert_eq!(usage["cache_read_input_tokens"], read, "{model} {ttl} {pause} {blocks_between}");
    }
}

#[tokio::test(start_paused = true)]
async fn marks_that_break_a_rule_are_refused() {
    let (short, long) = (block("a", Some("5m")), block("a", Some("1h")));
    for (content, automatic, status) in [
        (json!([long, short, short, short]), Value::Null, 200),
        (json!([short, short, short, short, block("a", None)]), json!({ "type": "ephemeral" }), 400),
        (json!([short, long]), Value::Null, 400),
        (json!([long]), json!({ "type": "ephemeral" }), 400),
        (json!([block("", Some("5m"))]), Value::Null, 400),
    ] {
        let mut body = hello(false);
        (body["messages"][0]["content"], body["cache_control"]) = (content, automatic);
        assert_eq!(post(&service(vec![]), MESSAGES, &body).await.unwrap().status(), status, "{body}");
    }
}

#[tokio::test(start_paused = true)]
async fn faults_can_be_ordered_over_http_for_one_model() {
    let service = service(vec![]);
    read(&service, "/sim/faults", &json!({ "class": "billing", "model": "other" })).await;
    read(&service, "/sim/faults", &json!({ "class": "rate_limit", "wait_s": 61, "model": "m" })).await;
    assert_eq!(post(&service, CHAT, &hello(false)).await.unwrap().headers()["retry-after"], "61");
    read(&service, CHAT, &hello(false)).await;
    let endings: Vec<_> = service.calls().iter().map(|call| call.ending).collect();
    assert_eq!(endings, [Ending::Refused(Cause::RateLimit), Ending::Answered]);
}

#[tokio::test(start_paused = true)]
async fn bad_input_is_told_what_is_wrong() {
    let service = service(vec![]);
    for (path, body, cause) in [
        (CHAT, json!([]), "not a JSON object"),
        (CHAT, json!({ "messages": [] }), "model"),
        (MESSAGES, json!({ "model": "m", "messages": [] }), "max_tokens"),
        ("/v1/nothing", json!({}), "no POST /v1/nothing"),
        ("/sim/faults", json!({ "fault": "fire" }), "expected one of `error`"),
        ("/sim/faults", json!({ "wait_s": -1 }), "wait_s"),
        ("/sim/changes", json!({ "change": "limit", "index": 3, "amount": 1 }), "no limit 3"),
        ("/sim/changes", json!({ "change": "outage", "share": 50 }), "between 0 and 1"),
    ] {
        let reply = read_json(&service, path, &body).await;
        assert!(reply["error"]["message"].as_str().unwrap().contains(cause), "{reply}");
    }
}
