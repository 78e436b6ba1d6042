//! Power through a ClusterLabs fence agent.

pub mod output;
mod parameter;
mod runner;
mod settings;

use std::sync::Arc;

use fencepost_core::device::{OffUncertainty, PowerState, Reading};
use fencepost_core::fence_agent;
use fencepost_proto::crd::FenceDeviceSpec;

use self::output::{power_state, redacted_tail};
use self::runner::Action;
pub use self::runner::Runner;
pub use self::settings::Settings;
use super::endpoint::Endpoint;
use super::program::Output;
use super::{Allowed, Fault, Power, PowerDriver, Secrets, Target};

pub struct Agent {
    settings: Settings,
    runner: Arc<Runner>,
}

#[async_trait::async_trait]
impl PowerDriver for Agent {
    type Spec = FenceDeviceSpec;
    type Settings = Settings;
    type Shared = Arc<Runner>;

    fn spec(device: &FenceDeviceSpec) -> Option<&FenceDeviceSpec> {
        device.agent.as_ref().filter(|agent| !fence_agent::speaks_ipmi(&agent.name)).map(|_| device)
    }

    fn resolve(
        device: &FenceDeviceSpec,
        target: &Target,
        secrets: &Secrets,
        _: &Arc<Runner>,
    ) -> Result<Settings, Fault> {
        let spec = device.agent.as_ref().ok_or_else(super::no_driver)?;
        Settings::resolve(spec, device.power_timeout(), target, secrets)
    }

    fn settings(&self) -> &Settings {
        &self.settings
    }

    fn bmc(&self) -> Option<Endpoint> {
        self.settings.bmc()
    }

    fn new(settings: Settings, runner: &Arc<Runner>) -> Self {
        Self { settings, runner: runner.clone() }
    }

    fn runs_a_program() -> bool {
        true
    }

    async fn read(&self) -> Result<Reading, Fault> {
        let output = self.runner.run(&self.settings, Action::Status, &|| true).await?;
        let state = power_state(output.status.code(), &output.stdout);
        let state = state.ok_or_else(|| self.failure("gave no clear status", &output))?;
        let is_uncertain = state == PowerState::Off && !self.settings.off_is_stopped;
        Ok(Reading { state, uuid: None, uncertainty: is_uncertain.then_some(OffUncertainty::MayBeSuspended) })
    }

    async fn set(&self, power: Power, allowed: Allowed<'_>) -> Result<(), Fault> {
        let action = match power {
            Power::On => Action::On,
            Power::Off => Action::Off,
        };
        let output = self.runner.run(&self.settings, action, allowed).await?;
        if !output.status.success() {
            // Its status does not say how far it got.
            return Err(self
                .failure(&format!("could not power {}", action.name()), &output)
                .ambiguous_if(true));
        }
        // The machine may have been suspended since it read On.
        if power == Power::Off && !self.settings.off_is_stopped && output.stdout.contains("Already OFF") {
            let message =
                format!("{} took the machine to be off, and sent it no power-off", self.settings.name);
            return Err(Fault::new("NotSwitched", message));
        }
        Ok(())
    }
}

impl Agent {
    fn failure(&self, what: &str, output: &Output) -> Fault {
        let tail = redacted_tail(&format!("{}\n{}", output.stdout, output.stderr), self.settings.secrets());
        // An agent reports a rejected login like any other failure.
        let (name, hint) = (&self.settings.name, self.settings.white_space_hint());
        Fault::new("AgentFailed", format!("{name} {what} ({}){hint}: {tail}", output.status))
    }
}
