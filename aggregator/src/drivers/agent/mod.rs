//! Power through a ClusterLabs fence agent.

pub mod output;
mod parameter;
mod runner;
mod settings;

use std::sync::Arc;

use fencepost_core::device::Reading;

use self::output::{last_words, power_state};
pub use self::runner::Runner;
use self::runner::{Action, Output};
pub use self::settings::Settings;
use super::{Allowed, Fault, Power};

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
        let state = power_state(output.status.code(), &output.stdout);
        let state = state.ok_or_else(|| self.failure("gave no clear status", &output))?;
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
        let tail = last_words(&format!("{}\n{}", output.stdout, output.stderr), self.settings.secrets());
        Fault::new("AgentFailed", format!("{} {what} ({}): {tail}", self.settings.name, output.status))
    }
}
