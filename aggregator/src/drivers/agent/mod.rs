//! Power through a ClusterLabs fence agent.

mod parameter;
mod runner;
mod settings;

use std::sync::Arc;

use fencepost_core::device::{PowerState, Reading};

pub use self::runner::Runner;
use self::runner::{Action, Output};
pub use self::settings::Settings;
use super::fault::{one_line, redact};
use super::{Allowed, Fault, Power};

/// How much of an agent's output a fault shows, in bytes.
const TAIL: usize = 200;

pub struct Agent {
    pub settings: Settings,
    runner: Arc<Runner>,
}

impl Agent {
    pub fn new(settings: Settings, runner: Arc<Runner>) -> Self {
        Self { settings, runner }
    }

    pub async fn read(&self) -> Result<Reading, Fault> {
        let output = self.runner.run(&self.settings, Action::Status, &|| true).await?;
        let states: Vec<_> = output.stdout.lines().filter_map(|line| line.strip_prefix("Status:")).collect();
        let all_are = |wanted| !states.is_empty() && states.iter().all(|state| state.trim() == wanted);
        // Neither is enough alone: a usage error can exit 2, and an agent that did nothing exits 0.
        let state = match output.status.code() {
            Some(0) if all_are("ON") => PowerState::On,
            Some(2) if all_are("OFF") => PowerState::Off,
            _ => return Err(self.failure("gave no clear status", &output)),
        };
        Ok(Reading { state, uuid: None })
    }

    pub(super) async fn set(&self, power: Power, allowed: Allowed<'_>) -> Result<(), Fault> {
        let action = match power {
            Power::On => Action::On,
            Power::Off => Action::Off,
        };
        let output = self.runner.run(&self.settings, action, allowed).await?;
        if output.status.success() {
            return Ok(());
        }
        Err(self.failure(&format!("could not power {}", action.name()), &output))
    }

    fn failure(&self, what: &str, output: &Output) -> Fault {
        let said = redact(&format!("{}\n{}", output.stdout, output.stderr), self.settings.secrets());
        let said = one_line(&said.lines().filter_map(without_log_noise).collect::<Vec<_>>().join(" "));
        let tail = &said[said.ceil_char_boundary(said.len().saturating_sub(TAIL))..];
        let tail = if tail.is_empty() { "no output" } else { tail };
        Fault::new("AgentFailed", format!("{} {what} ({}): {tail}", self.settings.name, output.status))
    }
}

/// Agents log `<date> <time> <LEVEL>: <text>`. With the time, every check would rewrite the device's status.
fn without_log_noise(line: &str) -> Option<&str> {
    let logged =
        [" ERROR: ", " WARNING: ", " INFO: ", " DEBUG: "].iter().find_map(|level| line.split_once(level));
    let text = logged.map_or(line, |(_, text)| text);
    (!text.starts_with("Please use '-h'")).then_some(text)
}
