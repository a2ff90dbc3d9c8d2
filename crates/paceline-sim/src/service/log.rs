//! The latest calls. Neither keys nor prompts are kept.

use std::collections::VecDeque;
use std::time::Duration;

use serde::Serialize;

use crate::{Call, Cause, Dialect, Endpoint};

const CAPACITY: usize = 10_000;

/// A call as it reached the provider.
#[derive(Clone, Debug, Serialize)]
pub struct Seen {
    #[serde(rename = "at_s", serialize_with = "crate::record::seconds")]
    pub at: Duration,
    pub dialect: Dialect,
    pub endpoint: Endpoint,
    pub model: String,
    pub stream: bool,
    pub input_tokens: u64,
    /// The part of `input_tokens` that was read from the prompt cache.
    pub cached_tokens: u64,
    pub images: u64,
    #[serde(flatten)]
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "ending", content = "class", rename_all = "snake_case")]
pub enum Ending {
    InFlight,
    Answered,
    Refused(Cause),
    /// An ordered fault spoiled the answer.
    Broken,
    /// The caller left first.
    Cancelled,
}

#[derive(Debug, Default)]
pub(super) struct Log {
    calls: VecDeque<Seen>,
    forgotten: usize,
}

impl Log {
    /// Returns the call's number.
    pub fn add(&mut self, at: Duration, call: &Call<'_>) -> usize {
        if self.calls.len() == CAPACITY {
            self.calls.pop_front();
            self.forgotten += 1;
        }
        self.calls.push_back(Seen {
            at,
            dialect: call.dialect,
            endpoint: call.endpoint,
            model: call.model.to_owned(),
            stream: call.stream,
            input_tokens: call.input_tokens,
            cached_tokens: call.cached_tokens,
            images: call.images,
            ending: Ending::InFlight,
        });
        self.forgotten + self.calls.len() - 1
    }

    /// The first ending counts.
    pub fn end(&mut self, number: usize, ending: Ending) {
        let call = number.checked_sub(self.forgotten).and_then(|place| self.calls.get_mut(place));
        if let Some(call) = call.filter(|call| call.ending == Ending::InFlight) {
            call.ending = ending;
        }
    }

    pub fn calls(&self) -> Vec<Seen> {
        self.calls.iter().cloned().collect()
    }
}
