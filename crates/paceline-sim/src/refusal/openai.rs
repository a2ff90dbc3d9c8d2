use http::StatusCode;
use serde_json::{Value, json};

use super::{Grounds, status};
use crate::headers::go_duration;
use crate::lane::Lane;
use crate::{Axis, Call, Cause, Dialect, Endpoint, Scope};

pub(super) fn error(call: &Call<'_>, lane: &Lane, grounds: &Grounds) -> (StatusCode, Value) {
    let said = |message: &str| message.to_owned();
    let limit_kind = match grounds.axis {
        Axis::Requests => "requests",
        Axis::Images => "input-images",
        _ => "tokens",
    };
    let (number, kind, code, message) = match grounds.cause {
        Cause::RateLimit if call.dialect == Dialect::Azure => {
            (429, "too_many_requests", Some("429"), azure_message(lane, grounds))
        }
        Cause::RateLimit | Cause::DailyLimit | Cause::TooLarge => {
            (429, limit_kind, Some("rate_limit_exceeded"), limit_message(call, lane, grounds))
        }
        Cause::Acceleration => (
            429,
            "rate_limit_error",
            Some("slow_down"),
            said("Your request rate increased too quickly. Reduce it, then increase it gradually."),
        ),
        Cause::Overloaded => (
            503,
            "service_unavailable_error",
            Some("server_is_overloaded"),
            said("Our servers are currently overloaded. Please try again later."),
        ),
        Cause::Transient => (
            500,
            "server_error",
            Some("server_error"),
            said("The server had an error processing your request."),
        ),
        Cause::Billing => (
            429,
            "insufficient_quota",
            Some("credit_balance_exhausted"),
            said("You have no credits remaining. Add credits to continue using the API."),
        ),
        Cause::Auth => {
            (401, "invalid_request_error", Some("invalid_api_key"), said("Incorrect API key provided."))
        }
        Cause::Invalid if grounds.is_retired => (
            404,
            "invalid_request_error",
            Some("model_not_found"),
            format!("The model `{}` has been deprecated.", call.model),
        ),
        Cause::Invalid => (400, "invalid_request_error", None, said(grounds.flaw)),
    };
    let error = json!({ "message": message, "type": kind, "param": null, "code": code });
    let body = if grounds.in_stream && call.endpoint == Endpoint::Responses {
        json!({ "type": "error", "sequence_number": 2, "error": error })
    } else {
        json!({ "error": error })
    };
    (status(number), body)
}

fn limit_message(call: &Call<'_>, lane: &Lane, grounds: &Grounds) -> String {
    let limit = match (grounds.axis, grounds.daily) {
        (Axis::Requests, false) => "requests per min (RPM)",
        (Axis::Requests, true) => "requests per day (RPD)",
        (Axis::Images, false) => "input-images per min",
        (Axis::Images, true) => "input-images per day",
        (_, false) => "tokens per min (TPM)",
        (_, true) => "tokens per day (TPD)",
    };
    let model = if call.model == lane.pool {
        lane.pool.clone()
    } else {
        format!("{} (for limit {})", call.model, lane.pool)
    };
    let account = match grounds.scope {
        Scope::Organization => format!("organization {}", lane.organization),
        Scope::Project => format!("project {} organization {}", lane.project, lane.organization),
    };
    let Grounds { amount, used, requested, .. } = grounds;
    if grounds.cause == Cause::TooLarge {
        return format!(
            "Request too large for {model} in {account} on {limit}: Limit {amount}, Requested {requested}. \
             The input or output tokens must be reduced in order to run successfully."
        );
    }
    let wait = go_duration(grounds.wait_ms().unwrap_or(0) as f64 / 1000.0);
    format!(
        "Rate limit reached for {model} in {account} on {limit}: Limit {amount}, Used {used}, \
         Requested {requested}. Please try again in {wait}. \
         Visit https://platform.openai.com/account/rate-limits to learn more."
    )
}

fn azure_message(lane: &Lane, grounds: &Grounds) -> String {
    let limit = if grounds.axis == Axis::Requests { "call" } else { "token" };
    format!(
        "Your requests to {} have exceeded the {limit} rate limit of your current pricing tier. \
         Please retry after {} seconds.",
        lane.pool,
        grounds.wait_ms().unwrap_or(0).div_ceil(1000)
    )
}
