//! A device's `agent` block, checked and filled in.

use std::time::Duration;

use fencepost_core::fence_agent;
use fencepost_proto::crd::{AgentSpec, parse_duration};

use super::parameter::Parameter;
use super::runner::Action;
use crate::drivers::endpoint::{Endpoint, HTTPS_PORT, IPMI_PORT, system_path};
use crate::drivers::secrets::{Secrets, white_space_hint};
use crate::drivers::{Fault, Target};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(60 * 60);

#[derive(PartialEq, Eq)]
pub struct Settings {
    pub name: String,
    pub timeout: Duration,
    power_timeout: Duration,
    /// Its Off means that the machine has no power.
    pub off_is_stopped: bool,
    /// Sorted by option.
    parameters: Vec<Parameter>,
}

impl Settings {
    pub fn resolve(
        spec: &AgentSpec,
        power_timeout: Duration,
        target: &Target,
        secrets: &Secrets,
    ) -> Result<Self, Fault> {
        check_name(&spec.name)?;
        let timeout = spec.timeout.as_deref().map_or(Ok(DEFAULT_TIMEOUT), parse_timeout)?;

        let mut parameters = Vec::new();
        for (key, template) in &spec.parameters {
            let field = format!("parameter {key:?}");
            let is_address = fence_agent::option(key) == "ip" || template.contains("://");
            let fill = if is_address { Target::fill_address } else { Target::fill };
            parameters.push(Parameter::new(key, fill(target, &field, template)?, false)?);
        }

        if let Some(name) = &spec.parameters_secret {
            let secret = secrets.open("agent.parametersSecret", name)?;
            for key in secret.keys() {
                parameters.push(Parameter::new(key, secret.get(key)?.to_owned(), true)?);
            }
        }

        parameters.sort_by(|a, b| a.option.cmp(&b.option));
        if let Some([twice, _]) = parameters.array_windows().find(|[a, b]| a.option == b.option) {
            return Err(Fault::bad_parameter(format!(
                "parameter {:?} is given twice, perhaps under another name or in the Secret; remove one",
                twice.option
            )));
        }
        let off_is_stopped = spec.is_off_stopped();
        Ok(Self { name: spec.name.clone(), timeout, power_timeout, off_is_stopped, parameters })
    }

    pub fn bmc(&self) -> Option<Endpoint> {
        // With either of these the address is a PDU's, a chassis' or a hypervisor's, shared by many.
        if self.get("plug").or(self.get("target")).is_some() {
            return None;
        }
        let port = match self.get("ipport") {
            Some(port) => port.parse().ok()?,
            None if self.name == "fence_redfish" => HTTPS_PORT,
            None => IPMI_PORT,
        };
        let system = self.get("systems_uri").and_then(system_path);
        Some(Endpoint { system, ..Endpoint::on_port(self.get("ip")?, port)? })
    }

    /// The action comes first: an agent that reads none reboots the machine.
    pub(super) fn input(&self, action: Action) -> String {
        let mut input = format!("action={}\n", action.name());
        // An agent waits for the power-off to land, by default for 20 s.
        if matches!(action, Action::Off) && self.get("power_timeout").is_none() {
            input += &format!("power_timeout={}\n", self.power_timeout.as_secs().max(1));
        }
        input.extend(self.parameters.iter().map(Parameter::line));
        input
    }

    pub(super) fn deadline(&self, action: Action) -> Duration {
        match action {
            Action::Off => self.timeout + self.power_timeout,
            Action::Status | Action::On => self.timeout,
        }
    }

    pub(super) fn secrets(&self) -> impl Iterator<Item = &str> {
        self.parameters.iter().filter(|it| it.from_secret || it.is_credential()).map(|it| it.value.as_str())
    }

    pub(super) fn white_space_hint(&self) -> String {
        let credentials = self.parameters.iter().filter(|it| it.is_credential());
        white_space_hint(credentials.map(|it| (it.option.as_str(), it.value.as_str())))
    }

    pub fn get(&self, option: &str) -> Option<&str> {
        self.parameters.iter().find(|it| it.option == option).map(|it| it.value.as_str())
    }
}

fn check_name(name: &str) -> Result<(), Fault> {
    let is_plain = |kind: &&str| {
        !kind.is_empty() && kind.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_')
    };
    match name.strip_prefix("fence_").filter(is_plain) {
        None => Err(Fault::bad_parameter(format!("agent.name must match fence_[a-z0-9_]+, but is {name:?}"))),
        Some(_) if !fence_agent::switches_power(name) => Err(Fault::bad_parameter(format!(
            "agent.name: {name} can say Off of a machine that still runs; use an agent that switches power"
        ))),
        Some(_) => Ok(()),
    }
}

fn parse_timeout(text: &str) -> Result<Duration, Fault> {
    let timeout = parse_duration(text).filter(|timeout| !timeout.is_zero() && *timeout <= LONGEST_TIMEOUT);
    timeout.ok_or_else(|| {
        Fault::bad_parameter(format!(
            "agent.timeout must be a duration such as 30s, up to 1h, but is {text:?}"
        ))
    })
}
