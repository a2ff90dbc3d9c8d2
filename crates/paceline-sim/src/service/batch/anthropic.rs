//! Anthropic's message batches.

use std::time::Duration;

use http::StatusCode;
use serde_json::{Value, json};

use super::job::{Batch, Row, Stage};
use super::{Desk, Refused, Reply, invalid, json_lines, ok};
use crate::Dialect::Anthropic;
use crate::service::request::items;

pub(super) fn serve(desk: &mut Desk<'_>, method: &str, path: &[&str]) -> Option<Reply> {
    let show = |desk: &Desk<'_>, id: &str| Ok(ok(&describe(desk, desk.find(Anthropic, id)?)));
    Some(match (method, &path[2..]) {
        ("POST", []) => create(desk).and_then(|id| show(desk, &id)),
        ("GET", [id]) => show(desk, id),
        ("GET", [id, "results"]) => results(desk, id),
        ("POST", [id, "cancel"]) => desk.cancel(Anthropic, id).map(drop).and_then(|()| show(desk, id)),
        ("GET", []) => {
            let (page, has_more) = desk.page(Anthropic, "after_id", "limit");
            let data: Vec<_> = page.iter().map(|batch| describe(desk, batch)).collect();
            let (first, last) = (page.first().map(|it| &it.id), page.last().map(|it| &it.id));
            Ok(ok(&json!({ "data": data, "has_more": has_more, "first_id": first, "last_id": last })))
        }
        _ => return None,
    })
}

fn create(desk: &mut Desk<'_>) -> Result<String, Refused> {
    let asked = desk.json()?;
    let requests = items(&asked["requests"]).iter().map(|it| (&it["custom_id"], &it["params"]));
    let batch = desk.draft("msgbatch_", "/v1/messages", requests).filter(|it| it.rows.len() <= MOST_ROWS);
    let batch = batch.ok_or_else(|| invalid("requests: List should have 1 to 100000 items"))?;
    let is_allowed = |id: &str| {
        (1..=64).contains(&id.len())
            && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
    };
    if !batch.has_unique_ids() || !batch.rows.iter().all(|row| row.id.as_str().is_some_and(is_allowed)) {
        return Err(invalid("custom_id: Each must be unique and match '^[a-zA-Z0-9_-]{1,64}$'"));
    }
    let queued: usize = desk.open(Anthropic).map(|batch| batch.rows.len()).sum();
    if queued + batch.rows.len() > desk.state.batches.settings.queued_rows {
        let message = "This batch would exceed the rate limit of batch requests in the processing queue.";
        return Err(Refused::With(StatusCode::TOO_MANY_REQUESTS, message.into()));
    }
    Ok(desk.add(batch)?.id.clone())
}

fn describe(desk: &Desk<'_>, batch: &Batch) -> Value {
    let (stage, is_open) = (batch.stage(desk.now), batch.is_open(desk.now));
    let status = match stage {
        Stage::Cancelling => "canceling",
        _ if is_open => "in_progress",
        _ => "ended",
    };
    // The counts move only at the end.
    let (succeeded, errored) = if is_open { (0, 0) } else { batch.counts(desk.now) };
    let rest = |applies: bool| if applies { batch.rows.len() - succeeded - errored } else { 0 };
    let host = desk.head.headers.get("host").and_then(|host| host.to_str().ok()).unwrap_or("localhost");
    let time = |time| desk.timestamp(time).to_string();
    json!({
        "id": batch.id, "type": "message_batch", "processing_status": status,
        "created_at": time(batch.created), "expires_at": time(batch.created + Duration::from_secs(86_400)),
        "cancel_initiated_at": batch.cancelled.map(time),
        "results_url": (!is_open).then(|| format!("http://{host}/v1/messages/batches/{}/results", batch.id)),
        "request_counts": {
            "processing": rest(is_open), "succeeded": succeeded, "errored": errored,
            "canceled": rest(stage == Stage::Cancelled), "expired": rest(stage == Stage::Expired),
        },
    })
}

fn results(desk: &Desk<'_>, id: &str) -> Reply {
    let batch = desk.find(Anthropic, id)?;
    if batch.is_open(desk.now) {
        return Err(invalid("The batch has not ended."));
    }
    let line = |row: &Row, result| json!({ "custom_id": row.id, "result": result });
    let finished = batch.finished(desk.now).iter().map(|row| match row.status {
        200 => line(row, json!({ "type": "succeeded", "message": row.reply() })),
        status => line(row, json!({ "type": "errored", "error": error(status, &row.text) })),
    });
    let kind = if batch.cancelled.is_some() { "canceled" } else { "expired" };
    Ok(json_lines(
        finished.chain(batch.unfinished(desk.now).iter().map(|row| line(row, json!({ "type": kind })))),
    ))
}

pub(super) fn error(status: u16, message: &str) -> Value {
    let kind = match status {
        400 => "invalid_request_error",
        404 => "not_found_error",
        429 => "rate_limit_error",
        _ => "api_error",
    };
    json!({ "type": "error", "error": { "type": kind, "message": message } })
}

const MOST_ROWS: usize = 100_000;
