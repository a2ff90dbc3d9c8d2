//! Embeddings, images and sound.

use serde_json::{Value, json};

use super::Answer;
use crate::service::request::{Ask, items};

const VECTOR: [f32; 4] = [0.5, -0.5, 0.5, -0.5];
/// `VECTOR`'s little-endian bytes, as the SDKs ask for it by default.
const VECTOR_BASE64: &str = "AAAAPwAAAL8AAAA/AAAAvw==";
/// A PNG of one pixel.
const PIXEL_BASE64: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
/// A WAV file of two silent samples: 16 bits, one channel, 24 kHz.
pub(super) const SILENCE: &[u8] =
    b"RIFF\x28\0\0\0WAVEfmt \x10\0\0\0\x01\0\x01\0\xc0\x5d\0\0\x80\xbb\0\0\x02\0\x10\0data\x04\0\0\0\0\0\0\0";

pub(super) fn embeddings(ask: &Ask) -> Value {
    let input = &ask.body["input"];
    // An array of numbers is one input, given as tokens.
    let inputs = if input[0].is_number() { 1 } else { items(input).len() };
    let vector = if ask.body["encoding_format"] == "base64" { json!(VECTOR_BASE64) } else { json!(VECTOR) };
    let data: Vec<_> = (0..inputs)
        .map(|index| json!({ "object": "embedding", "index": index, "embedding": vector }))
        .collect();
    let usage = json!({ "prompt_tokens": ask.prompt.tokens, "total_tokens": ask.prompt.tokens });
    json!({ "object": "list", "data": data, "model": ask.model, "usage": usage })
}

pub(super) fn gemini_embedding() -> Value {
    json!({ "values": VECTOR })
}

pub(super) fn gemini_embeddings(ask: &Ask) -> Value {
    json!({ "embeddings": vec![gemini_embedding(); items(&ask.body["requests"]).len()] })
}

pub(super) fn images(ask: &Ask, answer: &Answer) -> Value {
    json!({ "created": answer.created_s(), "data": vec![json!({ "b64_json": PIXEL_BASE64 }); ask.prompt.images as usize] })
}
