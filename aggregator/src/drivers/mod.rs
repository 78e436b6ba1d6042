//! Fence drivers: they read and switch a machine's power, and decide nothing.

mod agent;
mod endpoint;
mod fault;
mod http;
pub mod metal3;
pub(crate) mod patroni;
mod redfish;
mod secrets;
mod target;

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fencepost_core::device::Reading;
use fencepost_proto::crd::{FenceDevice, FenceDeviceSpec};
use k8s_openapi::api::core::v1::Secret;

pub use self::agent::output as agent_output;
use self::agent::{Agent, Runner};
use self::endpoint::Endpoint;
pub use self::fault::Fault;
pub use self::redfish::schema as redfish_schema;
use self::redfish::{Logins, Redfish};
use self::secrets::Secrets;
pub use self::target::{Target, instance_id};

const AGENT_FOLDER: &str = "/usr/sbin";

/// Asked just before a request that changes power leaves.
type Allowed<'a> = &'a (dyn Fn() -> bool + Sync);

/// Makes switches and keeps them, with their connections, system paths and login back-offs.
pub struct Drivers {
    /// By device UID and node name.
    switches: Mutex<HashMap<(String, String), Arc<Switch>>>,
    logins: Logins,
    runner: Arc<Runner>,
}

impl Default for Drivers {
    fn default() -> Self {
        Self::with_agents_in(AGENT_FOLDER)
    }
}

impl Drivers {
    pub fn with_agents_in(folder: impl Into<PathBuf>) -> Self {
        let runner = Arc::new(Runner::new(folder.into()));
        Self { switches: Mutex::default(), logins: Logins::default(), runner }
    }

    /// Does no I/O. Returns the same switch until the spec, the target or a Secret's content changes.
    pub fn open(
        &self,
        device: &FenceDevice,
        target: &Target,
        secret: &dyn Fn(&str) -> Option<Arc<Secret>>,
    ) -> Result<Arc<Switch>, Fault> {
        let settings = Settings::resolve(&device.spec, target, &Secrets::new(secret, target))?;
        let key = (device.metadata.uid.clone().unwrap_or_default(), target.node_name.clone());
        let mut switches = lock(&self.switches);
        if let Some(switch) = switches.get(&key).filter(|switch| switch.is_for(&settings, target)) {
            return Ok(switch.clone());
        }
        let driver = match settings {
            Settings::Redfish(settings) => Driver::Redfish(Box::new(Redfish::new(settings, &self.logins))),
            Settings::Agent(settings) => Driver::Agent(Agent::new(settings, self.runner.clone())),
        };
        let switch = Arc::new(Switch { target: target.clone(), driver });
        switches.insert(key, switch.clone());
        Ok(switch)
    }

    /// Forgets the switches for whose device UID and node name `keep` is false.
    pub fn retain(&self, keep: impl Fn(&str, &str) -> bool) {
        lock(&self.switches).retain(|(device, node), _| keep(device, node));
    }
}

/// A device's spec with its placeholders and Secrets filled in.
enum Settings {
    Redfish(redfish::Settings),
    Agent(agent::Settings),
}

impl Settings {
    fn resolve(spec: &FenceDeviceSpec, target: &Target, secrets: &Secrets) -> Result<Self, Fault> {
        match (&spec.redfish, &spec.agent) {
            (Some(spec), None) => redfish::Settings::resolve(spec, target, secrets).map(Self::Redfish),
            (None, Some(spec)) => agent::Settings::resolve(spec, target, secrets).map(Self::Agent),
            _ => Err(Fault::bad_parameter("set exactly one of spec.redfish and spec.agent")),
        }
    }
}

/// One machine's power, through one device. Every call has a deadline, and may be dropped at any point.
pub struct Switch {
    target: Target,
    driver: Driver,
}

enum Driver {
    Redfish(Box<Redfish>),
    Agent(Agent),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Power {
    On,
    Off,
}

impl Switch {
    pub async fn read(&self) -> Result<Reading, Fault> {
        match &self.driver {
            Driver::Redfish(redfish) => redfish.read().await,
            Driver::Agent(agent) => agent.read().await,
        }
    }

    /// A read that nothing follows, so its connection is closed. Each takes 50 KiB, and one of a BMC's few places.
    pub async fn read_once(&self) -> Result<Reading, Fault> {
        let reading = self.read().await;
        if let Driver::Redfish(redfish) = &self.driver {
            redfish.hang_up();
        }
        reading
    }

    /// Sends the request. `Ok` proves nothing: judge by [`read`](Self::read).
    ///
    /// `allowed` is asked after any discovery, just before the request leaves. If it says no, nothing is
    /// sent and the reason is [`Fault::WITHHELD`].
    pub async fn power_off(&self, allowed: &(dyn Fn() -> bool + Sync)) -> Result<(), Fault> {
        self.set(Power::Off, allowed).await
    }

    /// As [`power_off`](Self::power_off).
    pub async fn power_on(&self, allowed: &(dyn Fn() -> bool + Sync)) -> Result<(), Fault> {
        self.set(Power::On, allowed).await
    }

    async fn set(&self, power: Power, allowed: Allowed<'_>) -> Result<(), Fault> {
        match &self.driver {
            Driver::Redfish(redfish) => redfish.set(power, allowed).await,
            Driver::Agent(agent) => agent.set(power, allowed).await,
        }
    }

    /// None if the device is not the machine's own BMC.
    fn bmc(&self) -> Option<Endpoint> {
        match &self.driver {
            Driver::Redfish(redfish) => redfish.settings.bmc(),
            Driver::Agent(agent) => agent.settings.bmc(),
        }
    }

    fn is_for(&self, settings: &Settings, target: &Target) -> bool {
        let same_settings = match (&self.driver, settings) {
            (Driver::Redfish(redfish), Settings::Redfish(settings)) => redfish.settings == *settings,
            (Driver::Agent(agent), Settings::Agent(settings)) => agent.settings == *settings,
            _ => false,
        };
        same_settings && self.target == *target
    }
}

/// The settings hold secrets.
impl fmt::Debug for Switch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Switch").field(&self.target.node_name).finish()
    }
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases: 512, rng_seed, failure_persistence: None, ..Default::default() }
}

/// What the drivers lock are caches, which a panic elsewhere leaves usable.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
