//! Power through vCenter. A machine's ID is `VM@HOSTS`: its managed object, and its
//! [surroundings](Hosts::surroundings) when it was listed.

mod client;
mod hosts;

use std::collections::HashMap;
use std::sync::Arc;

use fencepost_core::device::{PowerState, Reading};
use fencepost_proto::crd::{FenceDeviceSpec, VsphereSpec};

use self::client::{Client, HOST_SYSTEM, Session, VM, get, reference, text};
use self::hosts::Hosts;
use super::api::{Server, follow_task};
use super::fleet::{Inventory, Listed, NOT_PERMITTED, Platform};
use super::login::LoginBackoffs;
use super::xml::escape;
use super::{Allowed, Fault, Power, Secrets, Target};

const UUID: &str = "config.uuid";
const POWER: &str = "runtime.powerState";
const CONNECTION: &str = "runtime.connectionState";
const HOST: &str = "runtime.host";
const TEMPLATE: &str = "config.template";
const PRIVILEGES: [&str; 2] = ["VirtualMachine.Interact.PowerOff", "VirtualMachine.Interact.PowerOn"];

pub struct Vsphere(Client);

#[async_trait::async_trait]
impl Platform for Vsphere {
    type Spec = VsphereSpec;
    type Account = Server;
    type Shared = Arc<LoginBackoffs>;

    const IF_MISSING: &'static str =
        "check the vCenter's address, and that the account has its role on the VM";

    fn spec(device: &FenceDeviceSpec) -> Option<&VsphereSpec> {
        device.vsphere.as_ref()
    }

    fn account(spec: &VsphereSpec, _: &Target, secrets: &Secrets) -> Result<Server, Fault> {
        Server::resolve(
            "vsphere",
            std::slice::from_ref(&spec.address),
            &spec.credentials_secret,
            &spec.tls,
            secrets,
        )
    }

    fn new(server: &Server, logins: &Arc<LoginBackoffs>) -> Result<Self, Fault> {
        Client::new(server, logins).map(Self)
    }

    async fn list(&self) -> Result<Inventory, Fault> {
        // A host that is lost between the two calls must not pass for one that was lost before.
        let hosts = self.hosts().await?;
        let vms = self.0.all(VM, &[UUID, POWER, CONNECTION, HOST, TEMPLATE]).await?;
        let mut surroundings = HashMap::new();
        let listed = vms.iter().filter(|vm| get(vm, TEMPLATE) != "true").map(|vm| Listed {
            id: {
                let host = get(vm, HOST);
                format!(
                    "{}@{}",
                    get(vm, ""),
                    surroundings.entry(host).or_insert_with(|| hosts.surroundings(host))
                )
            },
            uuid: vm.get(UUID).cloned(),
            is_on: get(vm, POWER) == "poweredOn"
                && get(vm, CONNECTION) == "connected"
                && hosts.is_connected(get(vm, HOST)),
        });
        Ok(Inventory::new(listed, None))
    }

    async fn read(&self, id: &str) -> Result<Reading, Fault> {
        Ok(self.read_with_hosts(id).await?.0)
    }

    async fn read_for_proof(&self, id: &str) -> Result<Reading, Fault> {
        let ((name, pinned), (reading, hosts)) = (split(id), self.read_with_hosts(id).await?);
        hosts.lost_since(pinned).map_or(Ok(reading), |lost| {
            let fix =
                "wait for the node to boot, or make sure that the host is off and run `fencepost confirm`";
            Err(Fault::new(
                "HostLost",
                format!("HA may have moved {name} from {lost}, which is lost and may still run it; {fix}"),
            ))
        })
    }

    async fn check_rights(&self, id: &str) -> Result<(), Fault> {
        let name = split(id).0;
        let privileges = PRIVILEGES.map(|it| format!("<privId>{it}</privId>")).concat();
        let arguments = |session: &Session| {
            let manager = reference("_this", "AuthorizationManager", &session.authorization_manager);
            format!(
                "{manager}{}<sessionId>{}</sessionId>{privileges}",
                reference("entity", VM, name),
                escape(&session.key)
            )
        };
        if self.0.call("HasPrivilegeOnEntity", arguments, None).await?.body.contains(">false<") {
            return Err(Fault::new(
                NOT_PERMITTED,
                format!("give the account {} on {name}", PRIVILEGES.join(" and ")),
            ));
        }
        Ok(())
    }

    async fn set(&self, id: &str, power: Power, allowed: Allowed<'_>) -> Result<(), Fault> {
        let (name, method) =
            (split(id).0, if power == Power::On { "PowerOnVM_Task" } else { "PowerOffVM_Task" });
        let task =
            text(&self.0.call(method, |_| reference("_this", VM, name), Some(allowed)).await?, "returnval")?;
        let error = || async {
            let info = self.0.properties("Task", &task, &["info.state", "info.error"]).await?;
            Ok(match get(&info, "info.state") {
                "queued" | "running" => None,
                state => Some((state == "error").then(|| get(&info, "info.error").to_owned())),
            })
        };
        match follow_task(error).await.flatten() {
            // It refuses to switch to the state that it is in.
            Some(said) if !self.read(id).await.is_ok_and(|reading| reading.state == power.state()) => {
                Err(Fault::new("ResetRefused", format!("vCenter's {method} failed for {name}: {said}")))
            }
            _ => Ok(()),
        }
    }
}

impl Vsphere {
    /// The hosts are listed after the VM is read, so that they show any loss that came before the reading.
    async fn read_with_hosts(&self, id: &str) -> Result<(Reading, Hosts), Fault> {
        let name = split(id).0;
        let vm = self.0.properties(VM, name, &[UUID, POWER, CONNECTION, HOST]).await?;
        let (host, hosts) = (get(&vm, HOST), self.hosts().await?);
        if get(&vm, CONNECTION) != "connected" || !hosts.is_connected(host) {
            let fix = "bring the host back, or give the account Read-only on it";
            return Err(Fault::new(
                "HostLost",
                format!("{host} is not known to be connected, so {name} shows only its last state; {fix}"),
            ));
        }
        let state = match get(&vm, POWER) {
            "poweredOn" => PowerState::On,
            "poweredOff" => PowerState::Off,
            // A power-off discards a suspended VM's memory.
            _ => PowerState::Changing,
        };
        Ok((Reading { state, uuid: vm.get(UUID).cloned(), uncertainty: None }, hosts))
    }

    async fn hosts(&self) -> Result<Hosts, Fault> {
        self.0.all(HOST_SYSTEM, &hosts::PATHS).await.map(Hosts)
    }
}

fn split(id: &str) -> (&str, &str) {
    id.split_once('@').unwrap_or((id, ""))
}
