//! `maxUnhealthy`, and the short circuit. Unlike a policy's limits, this one may allow no node at all.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaxUnhealthy {
    Machines(i64),
    Percent(i64),
}

impl Default for MaxUnhealthy {
    fn default() -> Self {
        Self::Percent(100)
    }
}

impl MaxUnhealthy {
    /// A percentage rounds down, and a negative value allows none.
    pub fn of(self, machines: usize) -> usize {
        let whole = |value: i64| usize::try_from(value).unwrap_or(0);
        match self {
            Self::Machines(count) => whole(count),
            Self::Percent(percent) => machines.saturating_mul(whole(percent)) / 100,
        }
    }
}

impl FromStr for MaxUnhealthy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.strip_suffix('%') {
            Some(percent) => percent.parse().map(Self::Percent),
            None => text.parse().map(Self::Machines),
        }
        .map_err(|_| format!("maxUnhealthy must be a number of Machines or a percentage, not {text:.64}"))
    }
}

impl fmt::Display for MaxUnhealthy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Machines(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

/// The counts in a check's status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tally {
    pub expected: usize,
    pub healthy: usize,
    pub max_unhealthy: MaxUnhealthy,
}

impl Tally {
    pub fn remediations_allowed(&self) -> usize {
        self.max_unhealthy.of(self.expected).saturating_sub(self.unhealthy())
    }

    /// Why nothing new is remediated. Exactly at the limit is allowed.
    pub fn short_circuit(&self) -> Option<String> {
        let (Self { expected, max_unhealthy, .. }, unhealthy) = (self, self.unhealthy());
        (unhealthy > max_unhealthy.of(*expected)).then(|| {
            format!(
                "too many Machines are unhealthy or have not started, so no remediation begins \
                 (total: {expected}, unhealthy: {unhealthy}, maxUnhealthy: {max_unhealthy})"
            )
        })
    }

    fn unhealthy(&self) -> usize {
        self.expected.saturating_sub(self.healthy)
    }
}
