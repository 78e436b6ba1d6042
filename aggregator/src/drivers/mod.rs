//! Power drivers read and switch a machine's power, and decide nothing.
//!
//! A driver implements [`PowerDriver`], and has one line in [`Drivers::with_agents_in`].

mod agent;
mod endpoint;
mod fault;
mod http;
pub mod metal3;
pub(crate) mod patroni;
mod redfish;
mod secrets;
mod switch;
mod target;
mod tls;

use std::any::Any;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use fencepost_proto::crd::{FenceDevice, FenceDeviceSpec};
use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;

pub use self::agent::output as agent_output;
use self::agent::{Agent, Runner};
pub use self::fault::Fault;
pub use self::redfish::schema as redfish_schema;
use self::redfish::{LoginBackoffs, Redfish};
pub use self::secrets::Secrets;
pub use self::switch::{Allowed, Power, PowerDriver, Switch};
pub use self::target::{Target, instance_id};

const AGENT_FOLDER: &str = "/usr/sbin";

/// Makes switches and keeps them, with their connections, system paths and login back-offs.
pub struct Drivers {
    registered: Vec<Box<dyn Factory>>,
    /// By device UID and node name.
    switches: Mutex<HashMap<(String, String), Arc<Switch>>>,
}

impl Default for Drivers {
    fn default() -> Self {
        Self::with_agents_in(AGENT_FOLDER)
    }
}

impl Drivers {
    pub fn with_agents_in(folder: impl Into<PathBuf>) -> Self {
        Self::none()
            .with::<Redfish>(LoginBackoffs::default())
            .with::<Agent>(Arc::new(Runner::new(folder.into())))
    }

    pub fn none() -> Self {
        Self { registered: Vec::new(), switches: Mutex::default() }
    }

    pub fn with<D: PowerDriver>(mut self, shared: D::Shared) -> Self {
        self.registered.push(Box::new(Registered::<D>(shared)));
        self
    }

    /// Does no I/O. Returns the same switch until the spec, the target or a Secret's content changes.
    pub fn open(
        &self,
        device: &FenceDevice,
        target: &Target,
        secret: &dyn Fn(&str) -> Option<Arc<Secret>>,
    ) -> Result<Arc<Switch>, Fault> {
        let mut serving = self.registered.iter().filter(|driver| driver.serves(&device.spec));
        let (Some(driver), None) = (serving.next(), serving.next()) else { return Err(no_driver()) };
        let key = (device.metadata.uid.clone().unwrap_or_default(), target.node_name.clone());
        let mut switches = self.switches.lock();
        let known = switches.get(&key).filter(|switch| switch.target == *target);
        let switch = driver.open(&device.spec, target, &Secrets { find: secret, target }, known)?;
        switches.insert(key, switch.clone());
        Ok(switch)
    }

    pub fn runs_a_program(&self, spec: &FenceDeviceSpec) -> bool {
        self.registered.iter().any(|driver| driver.serves(spec) && driver.runs_a_program())
    }

    /// Forgets the switches for whose device UID and node name `keep` is false.
    pub fn retain(&self, keep: impl Fn(&str, &str) -> bool) {
        self.switches.lock().retain(|(device, node), _| keep(device, node));
    }
}

fn no_driver() -> Fault {
    Fault::bad_parameter("set exactly one of spec.redfish and spec.agent")
}

/// A [`PowerDriver`]'s static functions, with its types erased.
trait Factory: Send + Sync {
    fn serves(&self, spec: &FenceDeviceSpec) -> bool;

    fn runs_a_program(&self) -> bool;

    /// Returns `known` if its settings are still the same.
    fn open(
        &self,
        spec: &FenceDeviceSpec,
        target: &Target,
        secrets: &Secrets,
        known: Option<&Arc<Switch>>,
    ) -> Result<Arc<Switch>, Fault>;
}

struct Registered<D: PowerDriver>(D::Shared);

impl<D: PowerDriver> Factory for Registered<D> {
    fn serves(&self, spec: &FenceDeviceSpec) -> bool {
        D::spec(spec).is_some()
    }

    fn runs_a_program(&self) -> bool {
        D::runs_a_program()
    }

    fn open(
        &self,
        spec: &FenceDeviceSpec,
        target: &Target,
        secrets: &Secrets,
        known: Option<&Arc<Switch>>,
    ) -> Result<Arc<Switch>, Fault> {
        let settings = D::resolve(D::spec(spec).ok_or_else(no_driver)?, target, secrets)?;
        let is_same = |switch: &&Arc<Switch>| {
            (&*switch.driver as &dyn Any).downcast_ref::<D>().is_some_and(|old| *old.settings() == settings)
        };
        Ok(known.filter(is_same).cloned().unwrap_or_else(|| {
            Arc::new(Switch { target: target.clone(), driver: Box::new(D::new(settings, &self.0)) })
        }))
    }
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases: 512, rng_seed, failure_persistence: None, ..Default::default() }
}
