//! Devices, Secrets and waiting.

pub mod bmc;
pub mod certificates;

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use fencepost_aggregator::drivers::{Drivers, Fault, Switch, Target};
use fencepost_core::device::PowerState;
use fencepost_lab::eventually;
use fencepost_proto::crd::FenceDevice;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

pub const USERNAME: &str = "operator";
pub const PASSWORD: &str = "c0rrect-horse";
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Agents that misbehave on request.
pub const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/drivers/agents");

/// A FenceDevice, the node that it is opened for, and the Secret `bmc`.
#[derive(Clone)]
pub struct Device {
    pub object: FenceDevice,
    pub target: Target,
    secret: Secret,
}

impl Device {
    pub fn redfish(address: &str) -> Self {
        Self::redfish_with(address, json!({"insecureSkipVerify": address.contains("http://")}))
    }

    pub fn redfish_with(address: &str, mut spec: Value) -> Self {
        (spec["address"], spec["credentialsSecret"]) = (address.into(), "bmc".into());
        Self::new(json!({"redfish": spec})).secret("username", USERNAME).secret("password", PASSWORD)
    }

    pub fn agent(name: &str, parameters: Value) -> Self {
        Self::new(json!({"agent": {"name": name, "parameters": parameters, "parametersSecret": "bmc"}}))
    }

    pub fn new(spec: Value) -> Self {
        let mut object = FenceDevice::new("device", serde_json::from_value(spec).unwrap());
        object.metadata.uid = Some("uid-1".into());
        Self {
            object,
            target: Target { node_name: "n1".into(), ..Target::default() },
            secret: Secret::default(),
        }
    }

    pub fn secret(self, key: &str, value: &str) -> Self {
        self.secret_bytes(key, value.as_bytes())
    }

    pub fn secret_bytes(mut self, key: &str, value: &[u8]) -> Self {
        self.secret.data.get_or_insert_default().insert(key.into(), ByteString(value.into()));
        self
    }

    pub fn node(mut self, name: &str) -> Self {
        self.target.node_name = name.into();
        self
    }

    pub fn instance(mut self, id: &str) -> Self {
        self.target.instance_id = Some(id.into());
        self
    }

    pub fn uuid(mut self, uuid: &str) -> Self {
        self.target.system_uuid = Some(uuid.into());
        self
    }

    /// As after a good check.
    pub async fn pinned(mut self, drivers: &Drivers) -> Result<Self, Fault> {
        self.target.machine = self.open_in(drivers)?.check().await?.machine;
        Ok(self)
    }

    pub fn timeout(mut self, timeout: &str) -> Self {
        self.object.spec.agent.as_mut().unwrap().timeout = Some(timeout.into());
        self
    }

    pub fn open_in(&self, drivers: &Drivers) -> Result<Arc<Switch>, Fault> {
        drivers
            .open(&self.object, &self.target, &|name| (name == "bmc").then(|| Arc::new(self.secret.clone())))
    }

    pub fn open(&self) -> Result<Arc<Switch>, Fault> {
        self.open_in(&Drivers::new(SCRIPTS, []))
    }

    pub async fn state(&self) -> Result<PowerState, Fault> {
        Ok(self.open()?.read().await?.state)
    }
}

pub fn yes() -> bool {
    true
}

pub fn no() -> bool {
    false
}

/// The message of a fault that must have `reason`, and be fit for a condition.
#[track_caller]
pub fn fault(outcome: Result<impl Debug, Fault>, reason: &str) -> String {
    let fault = outcome.unwrap_err();
    assert_eq!(fault.reason, reason, "{fault}");
    assert!(fault.message.len() <= 300 && !fault.message.contains('\n'), "{fault}");
    assert!(!fault.message.contains(PASSWORD), "{fault}");
    fault.message
}

pub async fn becomes(switch: &Switch, wanted: PowerState) {
    let check = || async {
        let state = switch.read().await?.state;
        ensure!(state == wanted, "it is {state:?}");
        Ok(())
    };
    eventually(&format!("the machine to be {wanted:?}"), PATIENCE, check).await.unwrap();
}

pub async fn goes_off_and_on(switch: &Switch) {
    becomes(switch, PowerState::On).await;
    switch.power_off(&yes).await.unwrap();
    becomes(switch, PowerState::Off).await;
    if let Err(fault) = switch.power_off(&yes).await {
        assert_eq!(fault.reason, "NotSwitched", "{fault}");
    }
    switch.power_on(&yes).await.unwrap();
    becomes(switch, PowerState::On).await;
}
