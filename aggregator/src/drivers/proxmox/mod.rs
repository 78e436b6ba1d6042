//! Power through Proxmox VE. A machine's ID is its VMID.

mod client;
mod guest;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use fencepost_core::device::Reading;
use fencepost_proto::crd::{FenceDeviceSpec, ProxmoxSpec};
use futures::future::join_all;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{Instant, timeout};

use self::client::{Client, Gateway};
use self::guest::{Config, Resource, Status};
use super::api::{Server, follow_task};
use super::fleet::{Inventory, Listed, NOT_PERMITTED, Platform};
use super::{Allowed, Fault, Power, Secrets, Target};

/// No list has the UUIDs, so each guest's is read by itself, and a few of the oldest again with every list.
const UUID_LASTS: Duration = Duration::from_secs(10 * 60);
const REREAD_AT_ONCE: usize = 16;
const UUID_DEADLINE: Duration = Duration::from_secs(3);

pub struct Proxmox {
    client: Client,
    /// Where each guest was last seen.
    hosts: Mutex<HashMap<String, String>>,
    uuids: Mutex<HashMap<u32, (Instant, Option<String>)>>,
}

#[async_trait::async_trait]
impl Platform for Proxmox {
    type Spec = ProxmoxSpec;
    type Account = Server;
    type Shared = ();

    const IF_MISSING: &'static str = "check the cluster's address, and that the token has VM.Audit on the VM";

    fn spec(device: &FenceDeviceSpec) -> Option<&ProxmoxSpec> {
        device.proxmox.as_ref()
    }

    fn account(spec: &ProxmoxSpec, _: &Target, secrets: &Secrets) -> Result<Server, Fault> {
        let addresses =
            if spec.addresses.is_empty() { std::slice::from_ref(&spec.address) } else { &spec.addresses };
        Server::resolve("proxmox", addresses, &spec.credentials_secret, &spec.tls, secrets)
    }

    fn new(server: &Server, (): &()) -> Result<Self, Fault> {
        Ok(Self { client: Client::new(server)?, hosts: Mutex::default(), uuids: Mutex::default() })
    }

    fn named(&self, target: &Target) -> Option<String> {
        target.instance_id.as_ref()?.parse::<u32>().ok().map(|vmid| vmid.to_string())
    }

    async fn list(&self) -> Result<Inventory, Fault> {
        let gateway = &self.client.gateway().await?;
        let guests = self.guests(gateway).await?;
        self.read_uuids(gateway, &guests).await;
        let uuids = self.uuids.lock();
        let unread =
            guests.iter().filter(|guest| !uuids.contains_key(&guest.vmid)).map(|guest| &guest.node).min();
        let listed = guests.iter().map(|guest| {
            let known = uuids.get(&guest.vmid);
            Listed {
                id: guest.vmid.to_string(),
                uuid: known.and_then(|(_, uuid)| uuid.clone()),
                is_on: known.is_some() && guest.status == "running" && guest.lock.is_none(),
            }
        });
        Ok(Inventory::new(listed, unread.map(|host| format!("The guests of {host} cannot be read"))))
    }

    async fn read(&self, id: &str) -> Result<Reading, Fault> {
        Ok(self.locate(&self.client.gateway().await?, id).await?.1)
    }

    async fn check_rights(&self, id: &str) -> Result<(), Fault> {
        let (gateway, path) = (self.client.gateway().await?, format!("/vms/{id}"));
        let rights: Value = gateway.get(&["access", "permissions"], Some(&format!("path={path}"))).await?;
        let missing =
            || Fault::new(NOT_PERMITTED, format!("give the token VM.PowerMgmt on {path}, or on its pool"));
        rights[&path].get("VM.PowerMgmt").map(drop).ok_or_else(missing)
    }

    async fn set(&self, id: &str, power: Power, allowed: Allowed<'_>) -> Result<(), Fault> {
        let gateway = &self.client.gateway().await?;
        // Since it was read, the guest may have moved or been hibernated, or its host may have left the quorum.
        let (host, _) = self.locate(gateway, id).await.map_err(|fault| fault.ambiguous_if(false))?;
        let action = if power == Power::On { "start" } else { "stop" };
        let task = gateway.post(&["nodes", &host, "qemu", id, "status", action], allowed).await?;
        let exit_status = || async {
            let status: Value = gateway.get(&["nodes", &host, "tasks", &task, "status"], None).await?;
            Ok((status["status"] != "running").then(|| status["exitstatus"].as_str().map(str::to_owned)))
        };
        match follow_task(exit_status).await.flatten() {
            Some(said) if said != "OK" && !said.starts_with("WARNINGS") => {
                Err(Fault::new("ResetRefused", format!("Proxmox could not {action} VM {id}: {said}")))
            }
            _ => Ok(()),
        }
    }
}

impl Proxmox {
    async fn guests(&self, gateway: &Gateway<'_>) -> Result<Vec<Resource>, Fault> {
        let mut guests: Vec<Resource> = gateway.get(&["cluster", "resources"], Some("type=vm")).await?;
        guests.retain(|guest| guest.kind == "qemu" && guest.template == 0);
        *self.hosts.lock() =
            guests.iter().map(|guest| (guest.vmid.to_string(), guest.node.clone())).collect();
        Ok(guests)
    }

    /// Each host is asked for one at a time, and no more once it has failed.
    async fn read_uuids(&self, gateway: &Gateway<'_>, guests: &[Resource]) {
        let mut by_host = BTreeMap::<_, Vec<_>>::new();
        {
            let (mut uuids, hosts) = (self.uuids.lock(), self.hosts.lock());
            uuids.retain(|vmid, _| hosts.contains_key(&vmid.to_string()));
            let read_at = |guest: &&Resource| uuids.get(&guest.vmid).map(|(at, _)| *at);
            let mut due: Vec<_> = guests.iter().filter(|guest| guest.status != "unknown").collect();
            due.retain(|guest| read_at(guest).is_none_or(|at| at.elapsed() >= UUID_LASTS));
            due.sort_by_key(read_at);
            due.truncate(due.partition_point(|guest| read_at(guest).is_none()) + REREAD_AT_ONCE);
            due.into_iter()
                .for_each(|guest| by_host.entry(guest.node.as_str()).or_default().push(guest.vmid));
        }
        let read = |(host, vmids): (&str, Vec<u32>)| {
            let host = host.to_owned();
            async move {
                for vmid in vmids {
                    let path = ["nodes", &host, "qemu", &vmid.to_string(), "config"];
                    match timeout(UUID_DEADLINE, gateway.get::<Config>(&path, Some("current=1"))).await {
                        Ok(Ok(config)) if config.is_being_made() => {}
                        Ok(Ok(config)) => _ = self.uuids.lock().insert(vmid, (Instant::now(), config.uuid())),
                        // That is about the one guest, which may just have moved.
                        Ok(Err(fault)) if fault.reason == "Refused" => {}
                        _ => return,
                    }
                }
            }
        };
        join_all(Vec::from_iter(by_host.into_iter().map(read))).await;
    }

    /// The guest's host, and what that says now. A host that it has left answers with an error.
    async fn locate(&self, gateway: &Gateway<'_>, id: &str) -> Result<(String, Reading), Fault> {
        let host = || self.hosts.lock().get(id).cloned();
        let mut failed = None;
        if let Some(last) = host() {
            match read_on(gateway, &last, id).await {
                Ok(reading) => return Ok((last, reading)),
                Err(fault) => failed = Some((last, fault)),
            }
        }
        self.guests(gateway).await?;
        let missing = || {
            Fault::new("NotFound", format!("VM {id} is not listed, which is no proof; {}", Self::IF_MISSING))
        };
        let present = host().ok_or_else(missing)?;
        match failed {
            Some((last, fault)) if last == present => Err(fault),
            _ => read_on(gateway, &present, id).await.map(|reading| (present, reading)),
        }
    }
}

async fn read_on(gateway: &Gateway<'_>, host: &str, id: &str) -> Result<Reading, Fault> {
    if gateway.offline.iter().any(|offline| offline == host) {
        let message = format!(
            "{host} is no part of the quorum, so the state of VM {id} is unknown; bring the host back"
        );
        return Err(Fault::new("HostLost", message));
    }
    let status: Status = gateway.get(&["nodes", host, "qemu", id, "status", "current"], None).await?;
    // Without `current`, it would show changes that take effect only at the next start.
    let config: Config = gateway.get(&["nodes", host, "qemu", id, "config"], Some("current=1")).await?;
    Ok(Reading { state: guest::power_state(id, &status, &config)?, uuid: config.uuid(), uncertainty: None })
}
