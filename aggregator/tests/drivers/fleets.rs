//! Proxmox, vSphere and EC2, against fakepve, govmomi's simulator and moto.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fencepost_aggregator::drivers::{Drivers, Fault, Switch, instance_id};
use fencepost_core::device::PowerState;
use fencepost_lab::emulator::GuestState::{Destroyed, Hibernated, Off, On, Paused};
use fencepost_lab::emulator::Platform::{self, Ec2, Proxmox, Vsphere};
use fencepost_lab::emulator::{AWS_ROLE, Account, Emulator, Guest, Guests};
use fencepost_lab::tools;
use futures::future::try_join_all;
use parking_lot::Mutex;
use serde_json::json;
use tempfile::TempDir;

use crate::support::{Device, fault, goes_off_and_on, no, yes};

struct Machines(Mutex<Vec<Guest>>);

impl Guests for Machines {
    fn all(&self) -> Vec<Guest> {
        self.0.lock().clone()
    }

    async fn switch(&self, number: u32, on: bool) -> Result<()> {
        self.0.lock()[number as usize].state = if on { On } else { Off };
        Ok(())
    }
}

struct Fleet {
    platform: Platform,
    machines: Arc<Machines>,
    emulator: Emulator,
    folder: TempDir,
}

fn uuid(number: u32) -> String {
    format!("42164c8e-0b5d-4f3a-9c27-{number:012x}")
}

impl Fleet {
    async fn start(platform: Platform, count: u32) -> Result<Self> {
        let machines =
            Arc::new(Machines(Mutex::new((0..count).map(|it| Guest::new(it, uuid(it), On)).collect())));
        let (program, folder) = (tools::emulator(platform).await?, tempfile::tempdir()?);
        fs::write(folder.path().join("token"), "a token\n")?;
        let address = (Ipv4Addr::LOCALHOST, 0).into();
        let emulator = Emulator::start(platform, &program, address, folder.path(), machines.clone()).await?;
        Ok(Self { platform, machines, emulator, folder })
    }

    /// As a replica that has just started.
    fn drivers(&self) -> Drivers {
        let environment = [
            ("AWS_ENDPOINT_URL", self.emulator.account.url.clone()),
            ("AWS_ROLE_ARN", AWS_ROLE.to_owned()),
            ("AWS_WEB_IDENTITY_TOKEN_FILE", self.folder.path().join("token").display().to_string()),
        ];
        Drivers::new("/nowhere", environment.map(|(name, value)| (name.to_owned(), value)))
    }

    fn device(&self, number: u32) -> Device {
        let Account { url, username, password, ca_pem } = &self.emulator.account;
        let server = json!({"address": url, "credentialsSecret": "bmc", "caSecret": "bmc"});
        let spec = match self.platform {
            Proxmox => json!({"proxmox": server}),
            Vsphere => json!({"vsphere": server}),
            Ec2 => json!({"ec2": {}}),
        };
        let mut device = Device::new(spec).node(&format!("n{number}")).uuid(&uuid(number));
        if self.platform == Ec2 {
            let provider_id = Guest::ec2_provider_id(number);
            device = device.instance(instance_id(&provider_id).unwrap());
            device.target.provider_id = Some(provider_id);
        }
        device.secret("username", username).secret("password", password).secret("ca.crt", ca_pem)
    }

    async fn pinned(&self, number: u32) -> Result<Arc<Switch>, Fault> {
        let drivers = self.drivers();
        self.device(number).pinned(&drivers).await?.open_in(&drivers)
    }

    async fn check(&self, device: Device) -> Result<PowerState, Fault> {
        Ok(device.open_in(&self.drivers())?.check().await?.reading.state)
    }

    fn change(&self, number: usize, change: impl FnOnce(&mut Guest)) {
        change(&mut self.machines.0.lock()[number]);
    }

    /// What holds on every platform.
    async fn switches_only_the_nodes_machine(&self) -> Result<()> {
        let switch = self.pinned(1).await?;
        fault(switch.power_off(&no).await, Fault::WITHHELD);
        switch.power_off(&yes).await?;
        assert_eq!(Vec::from_iter(self.machines.all().iter().map(|it| it.state)), [On, Off, On]);
        assert!(!switch.is_destroyed().await?);
        switch.power_on(&yes).await?;
        goes_off_and_on(&switch).await;

        let mut wrong = self.device(1).secret("password", " wrong");
        wrong.object.spec.ec2.iter_mut().for_each(|ec2| ec2.credentials_secret = Some("bmc".into()));
        assert!(fault(self.check(wrong).await, "LoginRejected").contains("white space"));
        fault(self.check(self.device(7)).await, "NotFound");
        Ok(())
    }

    async fn follows_a_vm_and_believes_no_last_known_state(&self) -> Result<()> {
        let switch = self.pinned(1).await?;
        self.change(1, |guest| (guest.host, guest.state) = (2, Paused));
        assert_eq!(switch.read().await?.state, PowerState::Changing);
        switch.power_off(&yes).await?;
        assert!(switch.read().await?.is_surely_off() && self.machines.all()[1].state == Off);
        self.change(1, |guest| guest.is_host_lost = true);
        fault(switch.read().await, "HostLost");
        self.change(1, |guest| (guest.is_host_lost, guest.state) = (false, On));

        // The node now runs as a copy, which a leader that has never listed the VMs must notice too.
        let original = self.device(1).pinned(&self.drivers()).await?;
        self.change(1, |guest| guest.state = Off);
        self.change(2, |guest| guest.uuid = uuid(1));
        fault(self.check(self.device(1)).await, Fault::SEVERAL_MACHINES);
        fault(original.open_in(&self.drivers())?.read().await, Fault::SEVERAL_MACHINES);
        original.open_in(&self.drivers())?.glance().await?;

        self.change(1, |guest| guest.state = Destroyed);
        fault(switch.read().await, "NotFound");
        assert!(!switch.is_destroyed().await?);
        Ok(())
    }

    async fn finds_a_missing_right(&self) -> Result<()> {
        self.change(0, |guest| guest.may_switch = false);
        fault(self.check(self.device(0)).await, "NotPermitted");
        let refusal = self.device(0).open_in(&self.drivers())?.power_off(&yes).await;
        assert!(refusal.as_ref().is_err_and(|fault| !fault.is_ambiguous));
        fault(refusal, "NotPermitted");
        self.change(0, |guest| guest.may_switch = true);
        Ok(())
    }

    async fn gives_no_reading_of_a_hibernated_machine(&self) -> Result<()> {
        let switch = self.pinned(0).await?;
        self.change(0, |guest| guest.state = Hibernated);
        fault(switch.read().await, "Suspended");
        fault(switch.power_on(&yes).await, "Suspended");
        assert_eq!(self.machines.all()[0].state, Hibernated);
        self.change(0, |guest| guest.state = On);
        Ok(())
    }
}

#[tokio::test]
async fn proxmox() -> Result<()> {
    let fleet = Fleet::start(Proxmox, 3).await?;
    fleet.switches_only_the_nodes_machine().await?;
    fleet.finds_a_missing_right().await?;
    fleet.gives_no_reading_of_a_hibernated_machine().await?;

    let mut by_vmid = fleet.device(2).instance("102");
    by_vmid.target.system_uuid = None;
    assert_eq!(by_vmid.pinned(&fleet.drivers()).await?.target.machine.as_deref(), Some("102"));

    let (silent, mut several) = (TcpListener::bind("127.0.0.1:0")?, fleet.device(0));
    let spec = several.object.spec.proxmox.as_mut().unwrap();
    spec.addresses = vec![format!("https://{}", silent.local_addr()?), std::mem::take(&mut spec.address)];
    assert_eq!(fleet.check(several).await?, PowerState::On);

    fleet.follows_a_vm_and_believes_no_last_known_state().await
}

#[tokio::test]
async fn vsphere() -> Result<()> {
    let fleet = Fleet::start(Vsphere, 3).await?;
    fleet.switches_only_the_nodes_machine().await?;

    let mut by_provider_id = fleet.device(2).instance(&uuid(2));
    by_provider_id.target.system_uuid = None;
    assert_eq!(fleet.check(by_provider_id).await?, PowerState::On);

    // HA has put the VM on another host, and the first may still run it.
    let switch = fleet.pinned(0).await?;
    fleet.change(0, |guest| (guest.host, guest.state) = (2, Off));
    fleet.change(2, |guest| guest.is_host_lost = true);
    assert!(fault(switch.read().await, "HostLost").contains("may still run it"));
    assert_eq!(switch.glance().await?.state, PowerState::Off, "it could not be switched on");
    fleet.change(2, |guest| guest.is_host_lost = false);
    assert_eq!(switch.read().await?.state, PowerState::Off);

    fleet.follows_a_vm_and_believes_no_last_known_state().await
}

#[tokio::test]
async fn ec2() -> Result<()> {
    let fleet = Fleet::start(Ec2, 3).await?;
    fleet.switches_only_the_nodes_machine().await?;
    fleet.finds_a_missing_right().await?;
    fleet.gives_no_reading_of_a_hibernated_machine().await?;

    let (mut by_key, mut elsewhere) = (fleet.device(0), fleet.device(0));
    by_key.object.spec.ec2.as_mut().unwrap().credentials_secret = Some("bmc".into());
    assert_eq!(fleet.check(by_key).await?, PowerState::On);
    elsewhere.object.spec.ec2.as_mut().unwrap().region = Some("us-east-2".into());
    assert!(fault(fleet.check(elsewhere).await, "NotFound").contains("region"));
    fault(fleet.device(0).state().await, "NoCredentials");

    let switch = fleet.pinned(2).await?;
    fleet.change(2, |guest| guest.state = Destroyed);
    switch.power_off(&yes).await?;
    fault(switch.power_on(&yes).await, "Destroyed");
    assert!(switch.read().await?.is_surely_off() && switch.is_destroyed().await?);
    assert!(!fleet.device(2).open_in(&fleet.drivers())?.is_destroyed().await?, "it was never pinned");
    Ok(())
}

/// Returns the requests of the first round of checks, and of one whose list has run out.
async fn requests_to_check(platform: Platform, count: u32) -> Result<[u32; 2]> {
    let fleet = Fleet::start(platform, count).await?;
    let drivers = fleet.drivers();
    let switches =
        (0..count).map(|number| fleet.device(number).open_in(&drivers)).collect::<Result<Vec<_>, _>>()?;
    let mut requests = [0; 2];
    for round in &mut requests {
        let checks = try_join_all(switches.iter().map(|switch| switch.check())).await?;
        assert!(checks.iter().all(|it| it.reading.state == PowerState::On));
        *round = fleet.emulator.take_requests();
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(60)).await;
        tokio::time::resume();
    }
    eprintln!("{platform:?}: {count} machines take {requests:?} requests");
    Ok(requests)
}

async fn checks_share_a_list(count: u32) -> Result<()> {
    for platform in [Proxmox, Vsphere, Ec2] {
        let [first, later] = requests_to_check(platform, count).await?;
        // Proxmox lists no UUIDs.
        assert!(first < 40 + if platform == Proxmox { count } else { 0 } && later < 30, "{platform:?}");
    }
    Ok(())
}

#[tokio::test]
async fn checks_of_many_machines_share_a_list() -> Result<()> {
    checks_share_a_list(60).await
}

#[tokio::test]
#[ignore = "the emulators take long to make so many"]
async fn checks_of_a_thousand_machines_share_a_list() -> Result<()> {
    checks_share_a_list(1000).await
}
