//! Gemini's batches, with inline requests.

use http::StatusCode;
use serde_json::{Value, json};

use super::job::{Batch, Row, Stage};
use super::{Desk, Refused, Reply, invalid, ok};
use crate::Dialect::Gemini;
use crate::service::request::items;

pub(super) fn serve(desk: &mut Desk<'_>, method: &str, path: &[&str]) -> Option<Reply> {
    let show = |desk: &Desk<'_>, id: &str| Ok(ok(&describe(desk, desk.find(Gemini, id)?)));
    Some(match (method, path) {
        ("POST", ["models", call]) => {
            let live = match call.rsplit_once(':')? {
                (model, "batchGenerateContent") => format!("/v1beta/models/{model}:generateContent"),
                (model, "asyncBatchEmbedContent") => format!("/v1beta/models/{model}:embedContent"),
                _ => return None,
            };
            create(desk, &live).and_then(|id| show(desk, &id))
        }
        ("POST", ["batches", call]) => {
            desk.cancel(Gemini, call.strip_suffix(":cancel")?).map(|_| ok(&json!({})))
        }
        ("GET", ["batches", id]) => show(desk, id),
        ("GET", ["batches"]) => {
            let (page, has_more) = desk.page(Gemini, "pageToken", "pageSize");
            let mut list =
                json!({ "operations": page.iter().map(|it| describe(desk, it)).collect::<Vec<_>>() });
            if let Some(last) = page.last().filter(|_| has_more) {
                list["nextPageToken"] = json!(last.id);
            }
            Ok(ok(&list))
        }
        _ => return None,
    })
}

fn create(desk: &mut Desk<'_>, live_path: &str) -> Result<String, Refused> {
    if desk.body.len() > MOST_INLINE_BYTES {
        return Err(invalid("Request payload size exceeds the limit: 20971520 bytes."));
    }
    let asked = desk.json()?;
    let requests = items(&asked["batch"]["inputConfig"]["requests"]["requests"]);
    let batch = desk.draft("", live_path, requests.iter().map(|it| (&it["metadata"], &it["request"])));
    let mut batch =
        batch.ok_or_else(|| invalid("The simulator takes inline requests only, and at least one."))?;
    if !desk.has_tokens_for(&batch) || desk.open(Gemini).count() >= MOST_OPEN {
        let message = "Resource has been exhausted (e.g. check quota).";
        return Err(Refused::With(StatusCode::TOO_MANY_REQUESTS, message.into()));
    }
    batch.echo = asked["batch"]["displayName"].clone();
    Ok(desk.add(batch)?.id.clone())
}

fn describe(desk: &Desk<'_>, batch: &Batch) -> Value {
    let (stage, (answered, failed)) = (batch.stage(desk.now), batch.counts(desk.now));
    let state = match stage {
        Stage::Validating => "PENDING",
        Stage::Running | Stage::Cancelling => "RUNNING",
        Stage::Failed => "FAILED",
        Stage::Completed => "SUCCEEDED",
        Stage::Expired => "EXPIRED",
        Stage::Cancelled => "CANCELLED",
    };
    let mut operation = json!({
        "name": format!("batches/{}", batch.id),
        "metadata": {
            "model": format!("models/{}", batch.model), "displayName": batch.echo.as_str().unwrap_or_default(),
            "state": format!("BATCH_STATE_{state}"), "createTime": desk.timestamp(batch.created).to_string(),
            "batchStats": {
                "requestCount": batch.rows.len().to_string(),
                "successfulRequestCount": answered.to_string(), "failedRequestCount": failed.to_string(),
            },
        },
    });
    if !batch.is_open(desk.now) {
        operation["done"] = true.into();
    }
    // Only a batch that ran to its end has results.
    if stage == Stage::Completed {
        let answers: Vec<_> = batch.rows.iter().map(result).collect();
        operation["response"] = json!({ "inlinedResponses": { "inlinedResponses": answers } });
        operation["metadata"]["output"] = operation["response"].clone();
    }
    operation
}

fn result(row: &Row) -> Value {
    let mut result = match row.status {
        200 => json!({ "response": row.reply() }),
        status => json!({ "error": { "code": if status == 400 { 3 } else { 13 }, "message": row.text } }),
    };
    if !row.id.is_null() {
        result["metadata"] = row.id.clone();
    }
    result
}

pub(super) fn error(status: StatusCode, message: &str) -> Value {
    let name = match status.as_u16() {
        400 => "INVALID_ARGUMENT",
        404 => "NOT_FOUND",
        429 => "RESOURCE_EXHAUSTED",
        _ => "INTERNAL",
    };
    json!({ "error": { "code": status.as_u16(), "message": message, "status": name } })
}

const MOST_INLINE_BYTES: usize = 20 << 20;
const MOST_OPEN: usize = 100;
