//! What a simulator has seen.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Serialize, Serializer};

use crate::meter::Meter;
use crate::{Axis, Cause, Dialect};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Record {
    pub accepted: u64,
    pub refused: u64,
    pub refusals: BTreeMap<Cause, u64>,
    /// From the first call to the last admission.
    #[serde(rename = "admitting_time_s", serialize_with = "seconds")]
    pub admitting_time: Duration,
    /// The least time, from the first call, in which all limits would have allowed what was spent.
    #[serde(rename = "least_time_s", serialize_with = "seconds")]
    pub least_time: Duration,
    /// The least time over the time until the tightest limit was last charged: 1 at best. `None` if no limit bound.
    pub pace: Option<f64>,
    pub spending: Vec<Spending>,
}

/// What one account and model pool spent of one limit.
#[derive(Clone, Debug, Serialize)]
pub struct Spending {
    /// The limit's index in `Config::limits`.
    pub limit: usize,
    pub axis: Axis,
    pub amount: u64,
    #[serde(rename = "per_s", serialize_with = "seconds")]
    pub per: Duration,
    pub dialect: Dialect,
    pub organization: String,
    pub project: Option<String>,
    pub pool: String,
    /// What admitted calls were charged. Refused calls and neighbours are left out.
    pub spent: u64,
    #[serde(rename = "least_time_s", serialize_with = "seconds")]
    pub least_time: Duration,
}

impl Spending {
    pub(crate) fn of(meter: &Meter, first_call: f64) -> Self {
        Self {
            limit: meter.owner.limit,
            axis: meter.limit.axis,
            amount: meter.limit.amount,
            per: meter.limit.per,
            dialect: meter.owner.dialect,
            organization: meter.owner.organization.clone(),
            project: meter.owner.project.clone(),
            pool: meter.owner.pool.clone(),
            spent: meter.spent.round() as u64,
            least_time: Duration::from_secs_f64((meter.earliest_end() - first_call).max(0.0)),
        }
    }
}

pub(crate) fn seconds<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(duration.as_millis() as f64 / 1000.0)
}
