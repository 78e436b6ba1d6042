//! The step `policy`: one NodePolicy for every node.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum, value_parser};
use serde_json::{Value, json};

use super::step::duration;

pub const NAME: &str = "scenario";
pub const METHODS: [&str; 3] = ["Power", "Watchdog", "UnsafeAssumeOff"];

/// What is not given keeps the product's default, but for the mode and `healthyFor`.
#[derive(Args, Clone, Debug, PartialEq)]
pub struct Policy {
    #[arg(long, default_value = "Enforce", value_parser = ["Enforce", "Observe"])]
    mode: String,
    #[arg(long, value_enum, default_value_t)]
    pub profile: Profile,
    #[arg(long, default_value = "Power", value_delimiter = ',', value_parser = METHODS)]
    methods: Vec<String>,
    #[arg(long, value_parser = ["PowerOn", "StayOff"])]
    after_release: Option<String>,
    #[arg(long, value_parser = limit)]
    max_unhealthy: Option<String>,
    #[arg(long, value_parser = limit)]
    max_at_once: Option<String>,
    #[arg(long, value_parser = duration)]
    cooldown: Option<Duration>,
    #[arg(long, value_parser = value_parser!(u32).range(1..=100_000))]
    fences_per_hour: Option<u32>,
    #[arg(long, value_parser = value_parser!(u32).range(1..=100_000))]
    fences_per_node_per_day: Option<u32>,
    #[arg(long, default_value = "5s", value_parser = duration)]
    healthy_for: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
#[value(rename_all = "verbatim")]
pub enum Profile {
    Fast,
    #[default]
    Balanced,
    Cautious,
}

impl Policy {
    pub fn manifest(&self) -> Value {
        let spelled = |duration: Duration| format!("{}ms", duration.as_millis());
        let mut spec = json!({
            "mode": self.mode,
            "profile": format!("{:?}", self.profile),
            "fencing": {"methods": self.methods, "afterRelease": self.after_release},
            "budget": {
                "maxUnhealthy": self.max_unhealthy,
                "maxAtOnce": self.max_at_once,
                "cooldown": self.cooldown.map(spelled),
                "fencesPerHour": self.fences_per_hour,
                "fencesPerNodePerDay": self.fences_per_node_per_day,
            },
            "recovery": {"healthyFor": spelled(self.healthy_for)},
        });
        for section in ["fencing", "budget"] {
            if let Some(fields) = spec[section].as_object_mut() {
                fields.retain(|_, value| !value.is_null());
            }
        }
        fencepost_lab::object("NodePolicy", NAME, spec)
    }
}

fn limit(text: &str) -> Result<String> {
    let (digits, most) = text.strip_suffix('%').map_or((text, 999_999), |digits| (digits, 100));
    let is_in_range =
        digits.parse::<u32>().is_ok_and(|number| number <= most && number.to_string() == digits);
    ensure!(is_in_range, "expected a count such as 2, or a percentage such as 49%");
    Ok(text.to_owned())
}
