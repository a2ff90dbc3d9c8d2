//! Any bytes, read as something like an HTTP message, so that seeds and findings are legible.

use http::{HeaderMap, HeaderName, HeaderValue};

pub struct Message<'a> {
    pub first_line: &'a str,
    pub headers: HeaderMap,
    pub body: &'a [u8],
}

impl<'a> Message<'a> {
    /// The body starts at the first line that is no header.
    pub fn read(input: &'a [u8]) -> Self {
        let (first_line, mut body) = split_line(input);
        let mut headers = HeaderMap::new();
        while let (line, rest) = split_line(body)
            && let Some((name, value)) = header(line)
        {
            headers.append(name, value);
            body = rest;
        }
        let first_line = str::from_utf8(first_line).unwrap_or_default();
        Self { first_line, headers, body: body.strip_prefix(b"\n").unwrap_or(body) }
    }
}

pub fn split_line(bytes: &[u8]) -> (&[u8], &[u8]) {
    split_at(bytes, b'\n')
}

pub fn split_at(bytes: &[u8], separator: u8) -> (&[u8], &[u8]) {
    let mut parts = bytes.splitn(2, |&byte| byte == separator);
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}

fn header(line: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = split_at(line, b':');
    Some((HeaderName::from_bytes(name).ok()?, HeaderValue::from_bytes(value.trim_ascii()).ok()?))
}
