//! Gemini's resumable uploads. Nothing is kept: an upload's id holds its size, and grants what a key would.

use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode};
use serde_json::json;

use super::request::{key, query};
use super::{ReplyBody, complaint, respond_json};

/// `None` if the request is no part of an upload.
pub(super) fn answer(head: &Parts, body: &[u8]) -> Option<Response<ReplyBody>> {
    let path = head.uri.path();
    if head.method != Method::POST || !matches!(path, "/upload/v1/files" | "/upload/v1beta/files") {
        return None;
    }
    let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let host = header("host");
    let Some(size) = query(head, "upload_id") else {
        if key(head).is_empty() {
            return Some(complaint(StatusCode::FORBIDDEN, "An upload cannot start without an API key."));
        }
        let size = header("x-goog-upload-header-content-length");
        let link = format!("http://{host}{path}?upload_id={size}&upload_protocol=resumable");
        let mut response = with_status("active", respond_json(StatusCode::OK, &json!({})));
        response.headers_mut().insert("x-goog-upload-url", link.parse().ok()?);
        return Some(response);
    };
    if !header("x-goog-upload-command").contains("finalize") {
        return Some(with_status("active", respond_json(StatusCode::OK, &json!({}))));
    }
    let received = header("x-goog-upload-offset").parse().unwrap_or(0_usize).saturating_add(body.len());
    let response = if size.parse() == Ok(received) {
        let (name, uri) = ("files/simulated", format!("http://{host}/v1beta/files/simulated"));
        let file = json!({ "name": name, "uri": uri, "sizeBytes": size, "state": "ACTIVE" });
        respond_json(StatusCode::OK, &json!({ "file": file }))
    } else {
        complaint(StatusCode::BAD_REQUEST, "The upload is not as long as was announced.")
    };
    Some(with_status("final", response))
}

fn with_status(status: &'static str, mut response: Response<ReplyBody>) -> Response<ReplyBody> {
    response.headers_mut().insert("x-goog-upload-status", HeaderValue::from_static(status));
    response
}
