//! Power through IPMI, by way of `ipmitool`. It gets the password through its environment.

mod output;
mod settings;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use fencepost_core::device::{OffUncertainty, PowerState, Reading};
use fencepost_core::fence_agent;
use fencepost_proto::crd::FenceDeviceSpec;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use self::output::Refusal;
use self::settings::Settings;
use super::bmc_list::Bmc;
use super::endpoint::Endpoint;
use super::fault::redact;
use super::login::{LoginBackoff, LoginBackoffs};
use super::program::{self, Output};
use super::{Allowed, Checked, Fault, Power, PowerDriver, Secrets, Target, agent};

/// For checks, and as many again for fences, which so never queue behind a dead BMC's check.
const RUNS_AT_ONCE: usize = 24;
const GET_SYSTEM_GUID: &str = "raw 0x06 0x37";

pub struct Ipmitool {
    path: PathBuf,
    logins: Arc<LoginBackoffs>,
    checks: Semaphore,
    fences: Semaphore,
}

impl Ipmitool {
    pub fn new(path: PathBuf, logins: Arc<LoginBackoffs>) -> Self {
        Self { path, logins, checks: Semaphore::new(RUNS_AT_ONCE), fences: Semaphore::new(RUNS_AT_ONCE) }
    }
}

pub struct Ipmi {
    settings: Settings,
    tool: Arc<Ipmitool>,
    login: Arc<Mutex<LoginBackoff>>,
    /// The one that last worked.
    cipher_suite: Mutex<Option<String>>,
}

#[async_trait::async_trait]
impl PowerDriver for Ipmi {
    type Spec = FenceDeviceSpec;
    type Settings = Settings;
    type Shared = Arc<Ipmitool>;

    fn spec(device: &FenceDeviceSpec) -> Option<&FenceDeviceSpec> {
        let stands_in = device.agent.as_ref().is_some_and(|agent| fence_agent::speaks_ipmi(&agent.name));
        (stands_in || device.ipmi.as_ref().is_some_and(|spec| spec.addresses.is_empty())).then_some(device)
    }

    fn resolve(
        device: &FenceDeviceSpec,
        target: &Target,
        secrets: &Secrets,
        _: &Self::Shared,
    ) -> Result<Settings, Fault> {
        match (&device.ipmi, &device.agent) {
            (Some(spec), None) => {
                Settings::resolve(spec, &target.fill_address("ipmi.address", &spec.address)?, secrets)
            }
            (None, Some(spec)) => {
                Settings::of_agent(&agent::Settings::resolve(spec, device.power_timeout(), target, secrets)?)
            }
            _ => Err(super::no_driver()),
        }
    }

    fn new(settings: Settings, tool: &Arc<Ipmitool>) -> Self {
        let Endpoint { host, port, .. } = &settings.bmc;
        let login = tool.logins.of((format!("ipmi://{host}:{port}"), settings.credentials.clone()));
        Self { settings, tool: tool.clone(), login, cipher_suite: Mutex::default() }
    }

    fn settings(&self) -> &Settings {
        &self.settings
    }

    fn bmc(&self) -> Option<Endpoint> {
        Some(self.settings.bmc.clone()).filter(|_| !self.settings.is_bridged())
    }

    fn expect_login(&self) {
        self.login.lock().is_expected = true;
    }

    async fn read(&self) -> Result<Reading, Fault> {
        self.status(&self.tool.fences).await
    }

    async fn check(&self) -> Result<Checked, Fault> {
        self.status(&self.tool.checks).await.map(Checked::from)
    }

    async fn set(&self, power: Power, allowed: Allowed<'_>) -> Result<(), Fault> {
        // It may have been suspended since it read On.
        if power == Power::Off && !self.settings.off_is_stopped && self.read().await?.state == PowerState::Off
        {
            return Err(Fault::new("NotSwitched", "the machine already read Off, and was sent no power-off"));
        }
        let (word, accepted) = if power == Power::On { ("on", "Up/On") } else { ("off", "Down/Off") };
        let output = self.run(&format!("chassis power {word}\n"), &self.tool.fences, Some(allowed)).await?;
        if output.stdout.contains(&format!("Chassis Power Control: {accepted}")) {
            return Ok(());
        }
        // Some BMCs refuse to switch to the state that they are in.
        if self
            .read()
            .await
            .is_ok_and(|reading| reading.state == power.state() && reading.uncertainty.is_none())
        {
            return Ok(());
        }
        let is_ambiguous = !output::has_refused_to_switch(&output.stderr);
        Err(self
            .failure("ResetRefused", &format!("the BMC did not power {word}"), &output)
            .ambiguous_if(is_ambiguous))
    }
}

impl Bmc for Ipmi {
    fn first_listed(device: &FenceDeviceSpec, secrets: &Secrets) -> Option<Result<Settings, Fault>> {
        let spec = device.ipmi.as_ref()?;
        Some(Settings::resolve(spec, spec.addresses.first()?, secrets))
    }

    fn is_listed(device: &FenceDeviceSpec) -> bool {
        device.ipmi.as_ref().is_some_and(|spec| !spec.addresses.is_empty())
    }

    fn at(settings: &Settings, address: &str) -> Result<Settings, Fault> {
        settings.at(address)
    }
}

impl Ipmi {
    async fn status(&self, slots: &Semaphore) -> Result<Reading, Fault> {
        let guid = if self.settings.reads_guid { GET_SYSTEM_GUID } else { "" };
        let output = self.run(&format!("chassis power status\n{guid}\n"), slots, None).await?;
        let state = output::power_state(&output.stdout);
        // A BMC that has no GUID says so. Any other failure must not cost a device its identity.
        let is_whole = output.status.success() || output::has_no_guid(&output.stderr);
        let state = state
            .filter(|_| is_whole)
            .ok_or_else(|| self.failure("BadAnswer", "check the BMC, which gave no status", &output))?;
        let is_uncertain = state == PowerState::Off && !self.settings.off_is_stopped;
        let uncertainty = is_uncertain.then_some(OffUncertainty::MayBeSuspended);
        Ok(Reading { state, uuid: output::guid(&output.stdout), uncertainty })
    }

    /// Runs the commands in one session, with the first cipher suite that opens one. With `allowed`, they change power.
    async fn run(
        &self,
        commands: &str,
        slots: &Semaphore,
        allowed: Option<Allowed<'_>>,
    ) -> Result<Output, Fault> {
        let Ok(_slot) = timeout(self.settings.deadline, slots.acquire()).await else {
            return Err(Fault::new(
                "Busy",
                "too many other BMCs are being waited for; look for ones that are dead",
            ));
        };
        let known = self.cipher_suite.lock().clone();
        let others = self.settings.cipher_suites.iter().filter(|suite| Some(*suite) != known.as_ref());
        let mut fault = None;
        for suite in known.iter().chain(others) {
            self.login.lock().may_try(Instant::now())?;
            allowed.map_or(Ok(()), Fault::unless)?;
            let output = match self.run_with(suite, commands).await {
                Err(late) if late.is_ambiguous && allowed.is_none() && known.is_none() => {
                    fault = Some(late.ambiguous_if(false));
                    continue;
                }
                output => output?,
            };
            let has_worked = self.login.lock().may_be_stray();
            let (reason, fix) = match output::refusal(&output.stderr) {
                None => {
                    *self.cipher_suite.lock() = Some(suite.clone());
                    self.login.lock().accepted();
                    return Ok(output);
                }
                Some(Refusal::LoginOrLoss) if has_worked => {
                    let hint = self.settings.credentials.white_space_hint();
                    ("NoSession", &*format!("check the password{hint}, and the network to the BMC"))
                }
                Some(Refusal::Login | Refusal::LoginOrLoss) => {
                    return Err(self.login.lock().rejected(&self.complaint(&output), Instant::now()));
                }
                Some(Refusal::Privilege) => ("NotPermitted", "give the account the privilege level Operator"),
                Some(Refusal::Silence) => (
                    "Unreachable",
                    "check the address, the route to UDP port 623, and that IPMI over LAN is on",
                ),
                Some(Refusal::Other) => {
                    ("NoSession", "turn on cipher suite 17 or 3 in the BMC, and check its free sessions")
                }
            };
            fault = Some(self.failure(reason, fix, &output));
            // Firmware with a broken suite 17 fails in any of the other ways.
            if reason == "Unreachable" {
                break;
            }
        }
        Err(fault.unwrap_or_else(|| Fault::bad_parameter("there is no cipher suite to try")))
    }

    async fn run_with(&self, suite: &str, commands: &str) -> Result<Output, Fault> {
        let Settings { bmc, credentials, key, options, deadline, .. } = &self.settings;
        let mut command = program::command(&self.tool.path);
        command.args(["-H", bmc.host.trim_matches(['[', ']']), "-p", &bmc.port.to_string(), "-C", suite]);
        command.args(options.iter().flat_map(|(flag, value)| [*flag, value]));
        command.args(["-U", &credentials.username, "-E"]).env("IPMI_PASSWORD", &credentials.password);
        if let Some(key) = key {
            command.arg("-K").env("IPMI_KGKEY", key);
        }
        // Without -v, it says the same of every session that fails.
        command.args(["-v", "-R", "2", "exec", "/dev/stdin"]);
        let child = command.spawn().map_err(|error| {
            Fault::new(
                "AgentMissing",
                format!("cannot start {}: {error}; use fencepost's image", self.tool.path.display()),
            )
        })?;
        let fault = match timeout(*deadline, program::communicate(child, commands)).await {
            Ok(Ok(output)) => return Ok(output),
            Ok(Err(error)) => Fault::new("BadAnswer", format!("ipmitool was ended: {error}")),
            Err(_) => {
                Fault::new("Unreachable", format!("no answer from {} (timed out); check the BMC", bmc.host))
            }
        };
        Err(fault.ambiguous_if(true))
    }

    fn complaint(&self, output: &Output) -> String {
        redact(&output::complaint(&output.stderr), [&*self.settings.credentials.password])
    }

    fn failure(&self, reason: &'static str, what: &str, output: &Output) -> Fault {
        Fault::new(
            reason,
            format!("{}: {what}. ipmitool said: {}", self.settings.bmc.host, self.complaint(output)),
        )
    }
}
