use http::request::Parts;
use memchr::memmem::find;

/// The content of one field of a `multipart/form-data` body.
pub fn field<'a>(head: &Parts, body: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let (_, boundary) = super::text_header(head, "content-type")?.split_once("boundary=")?;
    let part = &body[find(body, format!("; name=\"{name}\"").as_bytes())?..];
    let content = &part[find(part, b"\r\n\r\n")? + 4..];
    Some(&content[..find(content, format!("\r\n--{}", boundary.trim_matches('"')).as_bytes())?])
}
