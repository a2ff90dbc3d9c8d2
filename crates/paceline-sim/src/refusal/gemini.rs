use http::StatusCode;
use serde_json::{Value, json};

use super::{Grounds, status};
use crate::lane::Lane;
use crate::{Axis, Call, Cause, Config, Endpoint};

/// Ordinary traffic errors speak of billing too, which misleads many clients.
const QUOTA_MESSAGE: &str = "You exceeded your current quota, please check your plan and billing details.";

pub(super) fn error(
    call: &Call<'_>,
    lane: &Lane,
    grounds: &Grounds,
    config: &Config,
    rng: &mut fastrand::Rng,
) -> (StatusCode, Value) {
    let (number, rpc_status, code, message) = match grounds.cause {
        Cause::RateLimit | Cause::TooLarge => {
            (429, "RESOURCE_EXHAUSTED", "rate_limit_exceeded", QUOTA_MESSAGE)
        }
        Cause::DailyLimit => (429, "RESOURCE_EXHAUSTED", "quota_exceeded", QUOTA_MESSAGE),
        // A limit of 0: the model is not in the project's tier.
        Cause::Billing if grounds.requested > 0 => {
            (429, "RESOURCE_EXHAUSTED", "quota_exceeded", QUOTA_MESSAGE)
        }
        Cause::Billing => {
            (402, "RESOURCE_EXHAUSTED", "payment_required", "Your prepayment credits are depleted.")
        }
        Cause::Acceleration => {
            (429, "RESOURCE_EXHAUSTED", "too_many_requests", "Resource has been exhausted.")
        }
        Cause::Overloaded => (503, "UNAVAILABLE", "service_unavailable", "The model is overloaded."),
        Cause::Transient => (500, "INTERNAL", "api_error", "An internal error has occurred."),
        Cause::Auth => {
            (400, "INVALID_ARGUMENT", "authentication", "API key not valid. Please pass a valid API key.")
        }
        Cause::Invalid if grounds.is_retired => {
            (404, "NOT_FOUND", "not_found", "This model is no longer available.")
        }
        Cause::Invalid => (400, "INVALID_ARGUMENT", "invalid_request", grounds.flaw),
    };
    let (message, details) = if message == QUOTA_MESSAGE {
        quota_failure(lane, grounds, stated_wait(grounds, config, rng))
    } else if grounds.cause == Cause::Auth {
        let info =
            json!({ "@type": rpc("ErrorInfo"), "reason": "API_KEY_INVALID", "domain": "googleapis.com" });
        (message.to_owned(), vec![info])
    } else {
        (
            message.to_owned(),
            grounds.wait_ms().map(|wait| retry_info(wait as f64 / 1000.0)).into_iter().collect(),
        )
    };
    if call.endpoint == Endpoint::Interactions {
        let mut body = json!({ "error": { "code": code, "message": message } });
        if grounds.in_stream {
            body["event_type"] = "error".into();
        }
        return (status(if grounds.cause == Cause::Auth { 401 } else { number }), body);
    }
    let mut body = json!({ "error": { "code": number, "message": message, "status": rpc_status } });
    if !details.is_empty() {
        body["error"]["details"] = details.into();
    }
    let in_array = call.endpoint == Endpoint::Chat && !grounds.in_stream;
    (status(number), if in_array { json!([body]) } else { body })
}

/// Gemini states a wait even where none would help.
fn stated_wait(grounds: &Grounds, config: &Config, rng: &mut fastrand::Rng) -> f64 {
    let truthful = grounds.wait_ms().filter(|_| !grounds.daily || config.states_daily_wait);
    truthful.unwrap_or_else(|| rng.u64(5_000..60_000)) as f64 / 1000.0
}

fn quota_failure(lane: &Lane, grounds: &Grounds, wait: f64) -> (String, Vec<Value>) {
    let period = if grounds.daily { "Day" } else { "Minute" };
    let (metric, id) = match grounds.axis {
        Axis::Requests => ("requests", format!("GenerateRequestsPer{period}PerProjectPerModel")),
        Axis::Images => ("images", format!("GenerateImagesPer{period}PerProjectPerModel")),
        _ => ("input_token_count", format!("GenerateContentInputTokensPerModelPer{period}")),
    };
    let metric = format!("generativelanguage.googleapis.com/generate_content_paid_tier_{metric}");
    let message = format!(
        "{QUOTA_MESSAGE}\n* Quota exceeded for metric: {metric}, limit: {}, model: {}\nPlease retry in {wait}s.",
        grounds.amount, lane.pool
    );
    let violation = json!({
        "quotaMetric": metric,
        "quotaId": id,
        "quotaDimensions": { "location": "global", "model": lane.pool },
        "quotaValue": grounds.amount.to_string(),
    });
    // The structured wait is cut to whole seconds, so only the one in the message is long enough.
    (
        message,
        vec![json!({ "@type": rpc("QuotaFailure"), "violations": [violation] }), retry_info(wait.floor())],
    )
}

fn retry_info(seconds: f64) -> Value {
    json!({ "@type": rpc("RetryInfo"), "retryDelay": format!("{seconds}s") })
}

fn rpc(name: &str) -> String {
    format!("type.googleapis.com/google.rpc.{name}")
}
