//! BMCs, outlets and hypervisors: what they truly do, and what they say.

use fencepost_aggregator::drivers::{Fault, Power};
use fencepost_core::device::{OffUncertainty, PowerState, Reading};
use serde_json::{Value, json};

use super::machine::Machine;
use crate::promises::LATEST_LANDING;
use crate::replica::DeviceCall;
use crate::runtime::{Millis, Pid, SECOND};
use crate::world::{Host, World, name};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    External,
    /// `late` if the request landed only after fencepost had stopped looking out for it.
    Fencepost {
        late: bool,
    },
}

/// A host, and a place among its switches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SwitchId(pub Host, pub usize);

impl SwitchId {
    pub fn parse(address: &str) -> Option<Self> {
        let (host, place) = address.split_once('.')?;
        Some(Self(host.parse().ok()?, place.parse().ok()?))
    }
}

#[derive(Clone, Debug)]
pub struct Switch {
    /// Of its FenceDevice.
    pub name: String,
    pub level: u8,
    pub kind: Kind,
    /// Without this or a UUID, it needs a drill.
    pub is_taken_on_trust: bool,
    pub trouble: Option<(Trouble, Millis)>,
    /// It lies in one way at most. A BMC that ignores a power-off and then reads Off would fool anyone.
    pub lie: Trouble,
    pub changing_until: Millis,
}

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// Its address may be another machine's.
    Bmc {
        of: Host,
        has_chassis: bool,
    },
    Outlet {
        on: bool,
    },
    /// Through a fence agent that calls a suspended machine off.
    Hypervisor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    Slow,
    Dead,
    /// It accepts every request, and does nothing.
    Stuck,
    /// A BMC's system reads Off under a running host.
    FalseOff,
}

impl Switch {
    pub fn device(&self, SwitchId(host, place): SwitchId) -> Value {
        let address = format!("{host}.{place}");
        let mut spec = json!({"nodeName": name(host), "level": self.level, "unsafeSkipIdentityCheck": self.is_taken_on_trust});
        match self.kind {
            Kind::Bmc { .. } => spec["redfish"] = json!({"address": address, "credentialsSecret": "bmc"}),
            Kind::Outlet { .. } => {
                spec["agent"] = json!({"name": "fence_apc", "parameters": {"plug": address}})
            }
            Kind::Hypervisor => {
                spec["agent"] = json!({"name": "fence_virsh", "parameters": {"plug": address}});
                spec["agent"]["trustPowerOff"] = (self.lie != Trouble::Stuck).into();
            }
        }
        json!({"metadata": {"name": self.name}, "spec": spec})
    }
}

pub fn system_uuid(host: Host) -> String {
    format!("{:032x}", 0xfe_0000_0000 + host)
}

impl Machine {
    pub fn has_mains(&self) -> bool {
        let outlet = |switch: &Switch| if let Kind::Outlet { on } = switch.kind { Some(on) } else { None };
        self.switches.iter().filter_map(outlet).reduce(|a, b| a || b).unwrap_or(true)
    }

    pub fn has_power(&self) -> bool {
        self.chassis_on && self.has_mains()
    }
}

impl World {
    pub fn change_power(&mut self, host: Host, cause: Cause, change: impl FnOnce(&mut Machine)) {
        let machine = &mut self.machines[host];
        let (had_power, had_mains) = (machine.has_power(), machine.has_mains());
        change(machine);
        machine.chassis_on |= machine.has_mains() && !had_mains;
        match (had_power, machine.has_power()) {
            (true, false) => {
                self.log(host, "its power goes off");
                self.truth.nodes[host].off_until = Millis::MAX;
                self.halt(host, cause);
            }
            (false, true) => {
                self.log(host, "its power comes on");
                self.truth.nodes[host].off_until = self.now;
                self.start_booting(host);
            }
            _ => {}
        }
    }

    pub fn switch_on_by_hand(&mut self, host: Host) {
        self.change_power(host, Cause::External, |machine| {
            machine.chassis_on = true;
            for switch in &mut machine.switches {
                if let Kind::Outlet { on } = &mut switch.kind {
                    *on = true;
                }
            }
        });
        if self.machines[host].is_stopped() {
            self.reboot(host);
        }
    }

    fn trouble(&self, SwitchId(host, place): SwitchId) -> Option<Trouble> {
        match &self.machines[host].switches[place] {
            Switch { kind: Kind::Bmc { of, .. }, .. } if !self.machines[*of].has_mains() => {
                Some(Trouble::Dead)
            }
            switch => switch.trouble.filter(|(_, until)| self.now < *until).map(|(trouble, _)| trouble),
        }
    }

    /// The devices are on the control plane's side of any partition.
    pub fn send_to_device(&mut self, slot: usize, DeviceCall { switch, set, answer }: DeviceCall) {
        let replica = self.replica_mut(slot);
        let (pid, from, sent) = (replica.pid, replica.host, self.now);
        if set == Some(Power::Off) {
            self.check_power_off(slot, switch);
        }
        let paused_for = if set.is_some() { self.preempt(pid, 100, "a request to a device") } else { 0 };
        let thinking = match self.trouble(switch) {
            Some(Trouble::Dead) => return,
            Some(Trouble::Slow) => self.rng.u64(2 * SECOND..12 * SECOND),
            Some(Trouble::Stuck | Trouble::FalseOff) | None => self.rng.u64(10..300),
        };
        let Some(there) = self.transit(from, self.control_plane()) else { return };
        self.after(paused_for + (there + thinking).min(LATEST_LANDING), Pid::WORLD, move |world| {
            let reading = world.read_switch(switch);
            world.truth.nodes[switch.0].read_off = reading.state == PowerState::Off;
            let result = set.map_or(Ok(()), |power| world.flip_switch(switch, power == Power::On, sent));
            if let Some(back) = world.transit(world.control_plane(), from) {
                world.soon(back, move |_| drop(answer.send(result.map(|()| reading))));
            }
        });
    }

    /// As the shipped drivers would read it.
    fn read_switch(&self, id @ SwitchId(host, place): SwitchId) -> Reading {
        let switch = &self.machines[host].switches[place];
        let (is_on, uuid, uncertainty) = match switch.kind {
            Kind::Outlet { on } => (on, None, None),
            Kind::Hypervisor => {
                let runs = self.machines[host].has_power() && !self.is_suspended(host);
                (runs, None, Some(OffUncertainty::MayBeSuspended))
            }
            Kind::Bmc { of, has_chassis } => {
                let chassis_on = self.machines[of].chassis_on;
                let uncertainty = match has_chassis {
                    true => chassis_on.then_some(OffUncertainty::ChassisOn),
                    false => Some(OffUncertainty::NoSecondSource),
                };
                let is_on = chassis_on && self.trouble(id) != Some(Trouble::FalseOff);
                (is_on, Some(system_uuid(of)), uncertainty)
            }
        };
        let state = match is_on {
            _ if self.now < switch.changing_until => PowerState::Changing,
            true => PowerState::On,
            false => PowerState::Off,
        };
        Reading { state, uuid, uncertainty: uncertainty.filter(|_| state == PowerState::Off) }
    }

    /// A request that left at `sent` has reached the device.
    fn flip_switch(&mut self, id: SwitchId, on: bool, sent: Millis) -> Result<(), Fault> {
        let SwitchId(host, place) = id;
        if self.trouble(id) == Some(Trouble::Stuck) {
            self.log(host, "a stuck device accepts a request");
            return Ok(());
        }
        let takes = if on { 0 } else { self.rng.u64(..=self.setup.power_off_time) };
        let cause = Cause::Fencepost { late: self.is_past_watching(host, self.now + takes - sent) };
        let (now, reads_off) = (self.now, self.read_switch(id).state == PowerState::Off);
        let switch = &mut self.machines[host].switches[place];
        match switch.kind {
            Kind::Outlet { .. } => {
                self.change_power(host, cause, |machine| machine.switches[place].kind = Kind::Outlet { on })
            }
            Kind::Hypervisor if reads_off && !on => {
                return Err(Fault::new("NotSwitched", "it is off already"));
            }
            Kind::Hypervisor => self.change_power(host, cause, |machine| machine.chassis_on = on),
            Kind::Bmc { .. } if now < switch.changing_until => {}
            Kind::Bmc { of, .. } => {
                switch.changing_until = now + takes + 1;
                self.after(takes, Pid::WORLD, move |world| {
                    world.change_power(of, cause, |machine| machine.chassis_on = on);
                });
            }
        }
        Ok(())
    }
}
