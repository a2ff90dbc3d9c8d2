//! One batch through time.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::Value;

use super::Desk;
use crate::Dialect;
use crate::service::reply::{self, Answer};
use crate::service::request::{Ask, Route, key};

#[derive(Debug)]
pub(super) struct Batch {
    pub id: String,
    pub dialect: Dialect,
    pub key: String,
    pub model: String,
    /// What the creation said that later replies repeat.
    pub echo: Value,
    pub rows: Vec<Row>,
    pub tokens: u64,
    pub created: Duration,
    pub cancelled: Option<Duration>,
    pub expires: bool,
    /// The code and message with which its validation fails.
    pub failure: Option<(&'static str, String)>,
    takes: Duration,
}

#[derive(Debug)]
pub(super) struct Row {
    /// The `custom_id`, or Gemini's `metadata`.
    pub id: Value,
    pub status: u16,
    /// The reply's JSON, or an error's message.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Validating,
    Failed,
    Running,
    Completed,
    Expired,
    Cancelling,
    Cancelled,
}

impl Desk<'_> {
    /// Answers each of `requests`, an id and a body, as a live call to `path` would be.
    pub(super) fn draft<'v>(
        &mut self,
        prefix: &str,
        path: &str,
        requests: impl Iterator<Item = (&'v Value, &'v Value)>,
    ) -> Option<Batch> {
        let mut head = self.head.clone();
        head.uri = path.parse().ok()?;
        let route = Route::of(&head)?;
        let mut batch = Batch {
            id: format!("{prefix}{:016x}", self.state.rng.u64(..)),
            dialect: route.dialect,
            key: key(self.head).to_owned(),
            model: String::new(),
            echo: Value::Null,
            rows: Vec::new(),
            tokens: 0,
            created: self.now,
            cancelled: None,
            expires: false,
            failure: None,
            takes: Duration::try_from_secs_f64(self.state.batches.settings.time_s.min(DAY_S))
                .unwrap_or_default(),
        };
        for (id, body) in requests {
            let ask = Ask::read(route, &head, body.to_string().as_bytes());
            let answer =
                Answer::new(&ask, self.answer_tokens, (0, 0), self.state.rng.u64(..), self.clock(self.now));
            let (status, text) = match ask.flaw.or(ask.stream.then_some("A batch cannot stream.")) {
                Some(flaw) => (400, flaw.to_owned()),
                None => (200, String::from_utf8_lossy(&reply::plain(&ask, &answer).1).into_owned()),
            };
            batch.rows.push(Row { id: id.clone(), status, text });
            batch.tokens += ask.prompt.tokens;
            batch.model = ask.model;
        }
        Some(batch).filter(|batch| !batch.rows.is_empty())
    }
}

impl Batch {
    /// Validating and cancelling each take a tenth of its time.
    pub fn stage(&self, now: Duration) -> Stage {
        let (age, step) = (now - self.created, self.takes / 10);
        match self.cancelled {
            Some(cancelled) if now < cancelled + step.min(LONGEST_STEP) => Stage::Cancelling,
            Some(_) => Stage::Cancelled,
            None if age < step.min(LONGEST_STEP) => Stage::Validating,
            None if self.failure.is_some() => Stage::Failed,
            None if age < self.takes => Stage::Running,
            None if self.expires => Stage::Expired,
            None => Stage::Completed,
        }
    }

    pub fn is_open(&self, now: Duration) -> bool {
        matches!(self.stage(now), Stage::Validating | Stage::Running | Stage::Cancelling)
    }

    pub fn finished(&self, now: Duration) -> &[Row] {
        let worked = self.cancelled.unwrap_or(now) - self.created;
        let most = match self.dialect {
            _ if self.failure.is_some() => 0.0,
            Dialect::Gemini if self.expires => 0.0,
            _ if self.expires => 0.5,
            _ => 1.0,
        };
        &self.rows[..(worked.div_duration_f64(self.takes).min(most) * self.rows.len() as f64) as usize]
    }

    pub fn unfinished(&self, now: Duration) -> &[Row] {
        &self.rows[self.finished(now).len()..]
    }

    /// The rows so far that were answered, and that failed.
    pub fn counts(&self, now: Duration) -> (usize, usize) {
        let answered = self.finished(now).iter().filter(|row| row.status == 200).count();
        (answered, self.finished(now).len() - answered)
    }

    pub fn has_unique_ids(&self) -> bool {
        self.rows.iter().filter_map(|row| row.id.as_str()).collect::<HashSet<_>>().len() == self.rows.len()
    }
}

impl Row {
    pub fn fail(&mut self) {
        (self.status, self.text) = (500, "Internal server error".into());
    }

    pub fn reply(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_default()
    }
}

const DAY_S: f64 = 86_400.0;
const LONGEST_STEP: Duration = Duration::from_millis(500);
