//! What queues a call with no caller: a schedule, or an event.

use chrono::DateTime;
use croner::Cron;
use serde::{Deserialize, Serialize};

use crate::Label;

/// Bytes in the text of a schedule.
const SCHEDULE: usize = 1024;

/// When to call what.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trigger {
    /// When.
    pub on: On,
    /// The function or workflow.
    pub target: Label,
    /// The path that it sees.
    pub path: String,
}

/// What sets off a trigger.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum On {
    /// Times in UTC.
    Schedule {
        /// As cron writes them.
        cron: String,
        /// The request's body.
        data: String,
    },
    /// CloudEvents. A pattern that ends in `*` matches all that starts as it does.
    Event {
        /// The pattern of their `type`.
        kind: String,
        /// The pattern of their `source`.
        source: String,
    },
}

/// A schedule, read. Times are seconds since 1970.
pub struct Schedule(Cron);

impl std::str::FromStr for Schedule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > SCHEDULE {
            return Err(format!("the schedule is over the limit of {SCHEDULE} bytes"));
        }
        let schedule = Self(text.parse().map_err(|cause| format!("{text:?} is not a schedule: {cause}"))?);
        schedule.next(0).map(|_| schedule).ok_or_else(|| format!("the schedule {text:?} is never due"))
    }
}

impl Schedule {
    /// Its first time after `now`.
    pub fn next(&self, now: u64) -> Option<u64> {
        let now = DateTime::from_timestamp(now.try_into().ok()?, 0)?;
        self.0.find_next_occurrence(&now, false).ok()?.timestamp().try_into().ok()
    }

    /// Its last time up to `now`.
    pub fn last(&self, now: u64) -> Option<u64> {
        let now = DateTime::from_timestamp(now.try_into().ok()?, 0)?;
        self.0.find_previous_occurrence(&now, true).ok()?.timestamp().try_into().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn schedules_are_read_as_cron_reads_them() {
        // 1970 began on a Thursday.
        let (day, next) = (24 * 3600, |text: &str| text.parse::<Schedule>().map(|it| it.next(0).unwrap()));
        assert_eq!(next("30 3 * * *"), Ok(3 * 3600 + 1800));
        assert_eq!(next("0 0 * * 0"), Ok(3 * day));
        assert_eq!(next(" 0 0  20 * mon "), Ok(4 * day));
        assert_eq!(next("@hourly"), Ok(3600));
        assert_eq!(next("*/5 * * * * *"), Ok(5));
        assert_eq!("@daily".parse::<Schedule>().unwrap().last(2 * day + 1), Some(2 * day));
        for bad in ["", "daily", "61 * * * *", "* * *", "0 0 30 2 *", "*/0 * * * *", "é * * * *", "1-é * * * L#"] {
            assert!(next(bad).is_err(), "{bad}");
        }
    }
}
