//! Failures to order.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

use crate::Cause;

/// Keeps every stated wait within what dates and timers can hold.
const MAX_WAIT_S: f64 = 366.0 * 86_400.0;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Fault {
    #[serde(rename = "fault")]
    pub kind: FaultKind,
    /// Which error, for the kinds that send one.
    #[serde(rename = "class")]
    pub cause: Cause,
    /// The wait that the error states, or how long a stall lasts (by default, until the caller leaves).
    #[serde(rename = "wait_s", deserialize_with = "wait")]
    pub wait: Option<Duration>,
    /// How many calls fail.
    pub times: u64,
    /// Only calls to this model fail.
    pub model: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    /// The provider's error reply.
    Error,
    /// A 200 and the opening events, then the error. A plain call gets the error reply.
    ErrorAfterOpening,
    /// Half of the answer, then the error. A plain call gets the error reply.
    ErrorAfterContent,
    /// A CDN's 502 page in HTML.
    CdnPage,
    /// Half of the answer, then the connection breaks.
    Cut,
    /// Half of the answer, then the body ends as if it were whole.
    Truncate,
    /// The call is charged, then the connection closes without a reply.
    Reset,
    /// Silence before the headers.
    Stall,
    /// Silence after half of a stream. A plain call stalls before the headers.
    StallAfterContent,
}

impl Default for Fault {
    fn default() -> Self {
        Self { kind: FaultKind::Error, cause: Cause::Overloaded, wait: None, times: 1, model: None }
    }
}

impl Fault {
    pub fn of(kind: FaultKind) -> Self {
        Self { kind, ..Self::default() }
    }

    pub fn error(cause: Cause) -> Self {
        Self { cause, ..Self::default() }
    }
}

#[derive(Debug, Default)]
pub(super) struct Faults(Vec<Fault>);

impl Faults {
    pub fn add(&mut self, fault: Fault) {
        if fault.times > 0 {
            self.0.push(fault);
        }
    }

    /// Returns how many failures were still to come.
    pub fn clear(&mut self) -> u64 {
        self.0.drain(..).fold(0, |sum, fault| sum.saturating_add(fault.times))
    }

    pub fn take(&mut self, model: &str) -> Option<Fault> {
        let place = self.0.iter().position(|fault| fault.model.as_ref().is_none_or(|name| name == model))?;
        self.0[place].times -= 1;
        Some(if self.0[place].times == 0 { self.0.remove(place) } else { self.0[place].clone() })
    }
}

fn wait<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    match Option::<f64>::deserialize(deserializer)? {
        Some(seconds) if !(0.0..=MAX_WAIT_S).contains(&seconds) => {
            Err(de::Error::custom(format_args!("wait_s is between 0 and a year, not {seconds}")))
        }
        seconds => Ok(seconds.map(Duration::from_secs_f64)),
    }
}
