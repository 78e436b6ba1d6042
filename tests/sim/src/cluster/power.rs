//! BMCs and outlets, and what they truly do.

use std::cell::Cell;
use std::rc::Rc;

use fencepost_core::device::{PowerState, Reading};

use super::api::DEADLINE;
use super::machine::Machine;
use crate::promises::LATEST_LANDING;
use crate::runtime::{Millis, Pid, SECOND, Task};
use crate::world::{Host, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Nature,
    /// `late` if the request landed only after fencepost had stopped looking out for it.
    Fencepost {
        late: bool,
    },
}

#[derive(Clone, Debug)]
pub struct Switch {
    pub name: String,
    pub level: u8,
    pub kind: Kind,
    pub trouble: Option<(Trouble, Millis)>,
}

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// Its address may be another machine's.
    Bmc {
        of: Host,
        changing_until: Millis,
    },
    Outlet {
        on: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    Slow,
    Dead,
    /// It accepts every request, and does nothing.
    Stuck,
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
                self.tell(host, "its power goes off");
                self.truth.nodes[host].off_until = Millis::MAX;
                self.halt(host, cause);
            }
            (false, true) => {
                self.tell(host, "its power comes on");
                self.truth.nodes[host].off_until = self.now;
                self.start_booting(host);
            }
            _ => {}
        }
    }

    pub fn switch_on_by_hand(&mut self, host: Host) {
        self.change_power(host, Cause::Nature, |machine| {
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

    fn trouble(&self, host: Host, switch: usize) -> Option<Trouble> {
        match &self.machines[host].switches[switch] {
            Switch { kind: Kind::Bmc { of, .. }, .. } if !self.machines[*of].has_mains() => {
                Some(Trouble::Dead)
            }
            switch => switch.trouble.filter(|(_, until)| self.now < *until).map(|(trouble, _)| trouble),
        }
    }

    pub fn switches_named(&self, host: Host, names: &[String]) -> Vec<usize> {
        let switches = &self.machines[host].switches;
        names.iter().filter_map(|name| switches.iter().position(|switch| switch.name == *name)).collect()
    }

    fn read_switch(&self, host: Host, switch: usize) -> Reading {
        let state = |on| if on { PowerState::On } else { PowerState::Off };
        match self.machines[host].switches[switch].kind {
            Kind::Outlet { on } => Reading { state: state(on), uuid: None, doubt: None },
            Kind::Bmc { of, changing_until } => {
                let changing = self.now < changing_until;
                let state = if changing { PowerState::Changing } else { state(self.machines[of].chassis_on) };
                Reading { state, uuid: Some(system_uuid(of)), doubt: None }
            }
        }
    }

    /// A request that was let go at `sent` has reached the device.
    pub fn flip_switch(&mut self, host: Host, switch: usize, on: bool, sent: Millis) {
        if self.trouble(host, switch) == Some(Trouble::Stuck) {
            return self.tell(host, "a stuck device accepts a request");
        }
        let takes = if on { 0 } else { self.rng.u64(..=self.setup.power_off_time) };
        let cause = Cause::Fencepost { late: self.is_past_watching(host, self.now + takes - sent) };
        let now = self.now;
        match &mut self.machines[host].switches[switch].kind {
            Kind::Outlet { .. } => self.change_power(host, cause, |machine| {
                machine.switches[switch].kind = Kind::Outlet { on };
            }),
            Kind::Bmc { changing_until, .. } if now < *changing_until => {}
            Kind::Bmc { of, changing_until } => {
                let of = *of;
                *changing_until = now + takes + 1;
                self.after(takes, Pid::NATURE, move |world| {
                    world.change_power(of, cause, |machine| machine.chassis_on = on);
                });
            }
        }
    }
}

impl Task {
    pub async fn read_switch(&self, from: Host, host: Host, switch: usize) -> Result<Reading, String> {
        self.ask_switch(from, (host, switch), move |world| world.read_switch(host, switch)).await
    }

    /// The devices are on the control plane's side of any partition.
    pub async fn ask_switch<T: 'static>(
        &self,
        from: Host,
        (host, switch): (Host, usize),
        request: impl FnOnce(&mut World) -> T + 'static,
    ) -> Result<T, String> {
        let answer = Rc::new(Cell::new(None));
        let wait = {
            let mut world = self.world();
            let to = world.control_plane();
            let thinking = match world.trouble(host, switch) {
                Some(Trouble::Dead) => None,
                Some(Trouble::Slow) => Some(world.rng.u64(2 * SECOND..12 * SECOND)),
                Some(Trouble::Stuck) | None => Some(world.rng.u64(10..300)),
            };
            let there = world.transit(from, to).zip(thinking).map(|(a, b)| (a + b).min(LATEST_LANDING));
            if let Some(there) = there {
                let answer = answer.clone();
                world.after(there, Pid::NATURE, move |world| answer.set(Some(request(world))));
            }
            let back = world.transit(to, from);
            there.zip(back).map(|(there, back)| there + back).filter(|time| *time < DEADLINE)
        };
        self.sleep(wait.unwrap_or(DEADLINE)).await;
        wait.and(answer.take()).ok_or_else(|| "the device did not answer".to_owned())
    }
}
