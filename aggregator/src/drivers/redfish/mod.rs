//! Power through a Redfish BMC.

mod http;
pub mod schema;
mod settings;

use std::sync::Arc;

use fencepost_core::device::{OffUncertainty, PowerState, Reading};
use fencepost_proto::crd::{FenceDeviceSpec, RedfishSpec};
use parking_lot::Mutex;
use reqwest::Url;
use serde_json::json;

use self::http::Http;
use self::schema::{ActionInfo, Chassis, Collection, ResetAction, System};
pub use self::settings::Settings;
use super::bmc_list::Bmc;
use super::endpoint::{Endpoint, SYSTEMS};
use super::login::LoginBackoffs;
use super::{Allowed, Checked, Fault, Power, PowerDriver, Secrets, Target};

pub struct Redfish {
    settings: Settings,
    http: Http,
    discovered: Mutex<Discovered>,
}

/// What checks have discovered, so that in a fence a read or a power-off is one request.
#[derive(Default)]
struct Discovered {
    system: Option<Url>,
    force_off: Option<Reset>,
}

#[derive(Clone)]
struct Reset {
    target: Url,
    kind: &'static str,
}

#[async_trait::async_trait]
impl PowerDriver for Redfish {
    type Spec = RedfishSpec;
    type Settings = Settings;
    type Shared = Arc<LoginBackoffs>;

    fn spec(device: &FenceDeviceSpec) -> Option<&RedfishSpec> {
        device.redfish.as_ref().filter(|spec| spec.addresses.is_empty())
    }

    fn resolve(
        spec: &RedfishSpec,
        target: &Target,
        secrets: &Secrets,
        _: &Self::Shared,
    ) -> Result<Settings, Fault> {
        Settings::resolve(spec, &target.fill_address("redfish.address", &spec.address)?, secrets)
    }

    fn settings(&self) -> &Settings {
        &self.settings
    }

    fn bmc(&self) -> Option<Endpoint> {
        Endpoint::parse(self.settings.address.as_str())
    }

    fn new(settings: Settings, logins: &Self::Shared) -> Self {
        let http = Http::new(&settings, logins);
        Self { settings, http, discovered: Mutex::default() }
    }

    fn expect_login(&self) {
        self.http.expect_login();
    }

    /// Nothing follows a check, and a connection takes 50 KiB, and one of a BMC's few places.
    async fn check(&self) -> Result<Checked, Fault> {
        let reading = self.read().await;
        self.http.disconnect();
        reading.map(Checked::from)
    }

    async fn read(&self) -> Result<Reading, Fault> {
        let system = self.system().await?;
        let state = system.state()?;
        // Some BMCs offer ForceOff only while on. One that never does should fail a check, not a fence.
        if state == PowerState::On && self.discovered.lock().force_off.is_none() {
            let reset = self.reset_for(&system, Power::Off).await?;
            self.discovered.lock().force_off = Some(reset);
        }
        let uncertainty = if state == PowerState::Off { self.off_uncertainty(&system).await } else { None };
        Ok(Reading { state, uuid: system.uuid(), uncertainty })
    }

    async fn set(&self, power: Power, allowed: Allowed<'_>) -> Result<(), Fault> {
        let discovered = self.discovered.lock().force_off.clone().filter(|_| power == Power::Off);
        let reset = match discovered {
            Some(reset) => reset,
            None => {
                let system = self.system().await?;
                if power == Power::On && system.is(power) {
                    return Ok(());
                }
                if power == Power::On && system.is_turning(Power::Off) {
                    let message = "the system is still powering off, and could ignore a request to power on";
                    return Err(Fault::new("StillPoweringOff", message));
                }
                self.reset_for(&system, power).await?
            }
        };
        self.send(reset, power, allowed).await
    }
}

impl Bmc for Redfish {
    fn first_listed(device: &FenceDeviceSpec, secrets: &Secrets) -> Option<Result<Settings, Fault>> {
        let spec = device.redfish.as_ref()?;
        Some(Settings::resolve(spec, spec.addresses.first()?, secrets))
    }

    fn is_listed(device: &FenceDeviceSpec) -> bool {
        device.redfish.as_ref().is_some_and(|spec| !spec.addresses.is_empty())
    }

    fn at(settings: &Settings, address: &str) -> Result<Settings, Fault> {
        settings.at(address)
    }
}

impl Redfish {
    /// OpenBMC derives a system's state from its host's, which can read Off while the host runs.
    async fn off_uncertainty(&self, system: &System) -> Option<OffUncertainty> {
        let is_off = async {
            let chassis: Chassis = self.http.get(self.http.link(system.chassis()?).ok()?).await.ok()?;
            chassis.is_off()
        };
        is_off.await.map_or(Some(OffUncertainty::NoSecondSource), |is_off| {
            (!is_off).then_some(OffUncertainty::ChassisOn)
        })
    }

    async fn send(&self, reset: Reset, power: Power, allowed: Allowed<'_>) -> Result<(), Fault> {
        let answer = self.http.post(reset.target, &json!({"ResetType": reset.kind}), allowed).await?;
        if answer.status.is_success() || self.is_already_switched(power, answer.status.as_u16()).await {
            return Ok(());
        }
        self.discovered.lock().force_off = None;
        Err(match answer.status.as_u16() {
            403 => {
                let fix = "check that the account is an Operator, and the licence";
                Fault::new(
                    "NotPermitted",
                    format!("the BMC forbids {}, so {fix}: {}", reset.kind, answer.summary),
                )
            }
            _ => Fault::new("ResetRefused", format!("the BMC refused {}: {}", reset.kind, answer.summary))
                .ambiguous_if(answer.is_ambiguous()),
        })
    }

    /// BMCs refuse to switch to the state that they are in, and do not agree on the status for it. But a BMC that has
    /// failed may also read Off, so after any other status than 400 or 409 the chassis must confirm it.
    async fn is_already_switched(&self, power: Power, status: u16) -> bool {
        let Ok(system) = self.system().await else { return false };
        if power == Power::On || !system.is(power) {
            return system.is(power) || system.is_turning(power);
        }
        match self.off_uncertainty(&system).await {
            None => true,
            Some(OffUncertainty::NoSecondSource) => matches!(status, 400 | 409),
            Some(OffUncertainty::ChassisOn | OffUncertainty::MayBeSuspended) => false,
        }
    }

    async fn system(&self) -> Result<System, Fault> {
        let discovered = self.discovered.lock().system.clone();
        let url = match discovered.or_else(|| self.settings.system.clone()) {
            Some(url) => url,
            None => self.only_system().await?,
        };
        let system = self.http.get(url.clone()).await;
        match &system {
            Ok(_) => self.discovered.lock().system = Some(url),
            // New firmware may have moved it.
            Err(fault) if fault.reason == http::NOT_FOUND => *self.discovered.lock() = Discovered::default(),
            Err(_) => {}
        }
        system
    }

    async fn only_system(&self) -> Result<Url, Fault> {
        let systems: Collection = self.http.get(self.http.link(SYSTEMS)?).await?;
        match systems.paths().as_slice() {
            [] => Err(Fault::new("NoSystem", "the BMC lists no system; check redfish.address")),
            [path] if systems.next_page.is_none() => self.http.link(path),
            paths => Err(Fault::new(
                "SeveralSystems",
                format!("the BMC has several systems; end redfish.address with one: {}", paths.join(", ")),
            )),
        }
    }

    async fn reset_for(&self, system: &System, power: Power) -> Result<Reset, Fault> {
        let action = system.reset_action().ok_or_else(|| {
            let message =
                "the BMC offers no ComputerSystem.Reset here; check that redfish.address names a system";
            Fault::new("ResetUnsupported", message)
        })?;
        let target = self.http.link(&action.target)?;
        // A graceful shutdown needs a live kernel, and a button press could turn a machine on.
        let kinds: &[&'static str] = match power {
            Power::Off => &["ForceOff"],
            Power::On => &["On", "ForceOn"],
        };
        // Some BMCs list ForceOff only while they take the system to be on.
        let is_repeated = power == Power::Off && system.is(power);
        let offered = if is_repeated { Vec::new() } else { self.offered(action).await? };
        let is_offered = |kind: &&str| offered.is_empty() || offered.iter().any(|offer| offer == kind);
        let kind = kinds.iter().copied().find(is_offered).ok_or_else(|| {
            let (kinds, offered) = (kinds.join(" or "), offered.join(", "));
            let message =
                format!("the BMC does not offer {kinds}, so use a fence agent; it offers {offered}");
            Fault::new("ResetUnsupported", message)
        })?;
        Ok(Reset { target, kind })
    }

    /// Empty if the BMC does not say.
    async fn offered(&self, action: &ResetAction) -> Result<Vec<String>, Fault> {
        match (&action.allowed, &action.info) {
            (Some(allowed), _) => Ok(allowed.clone()),
            (None, Some(link)) => {
                // The list is advice, and a broken one should not stop a fence.
                let info = self.http.get::<ActionInfo>(self.http.link(link)?).await;
                Ok(info.map(ActionInfo::reset_types).unwrap_or_default())
            }
            (None, None) => Ok(Vec::new()),
        }
    }
}
