//! How events are put on the wire.

use bytes::Bytes;
use serde_json::Value;

use super::{Events, Script};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// `data:` lines, then `[DONE]`.
    Chat,
    /// Events named by their `type`.
    Named,
    /// Events named by their `event_type`, then `[DONE]`.
    Interaction,
    /// `data:` lines that end in CRLF.
    Gemini,
    /// One JSON array that grows.
    Array,
}

impl Framing {
    pub fn content_type(self) -> &'static str {
        if self == Self::Array { "application/json" } else { "text/event-stream" }
    }

    /// An error as a stream's last event; `first` if no content came before it.
    pub fn error(self, data: &[u8], first: bool) -> Bytes {
        let event = self.frame("error", &String::from_utf8_lossy(data), first);
        if self == Self::Array { event + "]" } else { event }.into()
    }

    pub(super) fn script(self, events: &Events) -> Script {
        let mut first = true;
        let mut frame = |event: &Value| {
            let name = event["type"].as_str().or(event["event_type"].as_str()).unwrap_or_default();
            self.frame(name, &event.to_string(), std::mem::take(&mut first))
        };
        let opening = events.opening.iter().map(&mut frame).collect::<String>().into();
        let content = events.content.iter().map(|event| frame(event).into()).collect();
        let closing = events.closing.iter().map(&mut frame).collect::<String>()
            + match self {
                Self::Chat => "data: [DONE]\n\n",
                Self::Interaction => "event: done\ndata: [DONE]\n\n",
                Self::Array => "]",
                Self::Named | Self::Gemini => "",
            };
        Script { framing: self, opening, content, closing: closing.into() }
    }

    fn frame(self, name: &str, data: &str, first: bool) -> String {
        match self {
            Self::Chat => format!("data: {data}\n\n"),
            Self::Named | Self::Interaction => format!("event: {name}\ndata: {data}\n\n"),
            Self::Gemini => format!("data: {data}\r\n\r\n"),
            Self::Array if first => format!("[{data}"),
            Self::Array => format!("\n,\r\n{data}"),
        }
    }
}
