//! The faults. All of them end with the storm.

use fastrand::Rng;

use crate::cluster::network::{Effect, Rule};
use crate::cluster::power::{Cause, Trouble};
use crate::replica::{KINDS, REPLICAS};
use crate::runtime::{Millis, Pid, SECOND, Task};
use crate::setup::weighted;
use crate::world::{Host, World, name};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    PowerLoss,
    KernelPanic,
    Reboot,
    Freeze,
    Illness,
    AgentCrash,
    AgentPause,
    KubeletPause,
    PauseAtTheWorstInstant,
    Partition,
    OneWayCut,
    PartialCut,
    Flapping,
    Loss,
    Delay,
    ApiOutage,
    ApiOverload,
    Conflicts,
    StaleWatch,
    LeaderCrash,
    LeaderPause,
    LeaderCutOff,
    DeviceTrouble,
    Operator(Deed),
}

/// What people do, with no ill will and no sense of timing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deed {
    ReplaceNode,
    EditPolicy,
    EditRights,
    Upgrade,
    Pause,
    Maintain,
    TakeLease,
    Fence,
    Confirm,
    Abort,
    PressPowerButton,
}

const FAULTS: [(u32, Fault); 34] = [
    (8, Fault::PowerLoss),
    (3, Fault::KernelPanic),
    (3, Fault::Reboot),
    (3, Fault::Freeze),
    (20, Fault::Illness),
    (3, Fault::AgentCrash),
    (2, Fault::AgentPause),
    (1, Fault::KubeletPause),
    (0, Fault::PauseAtTheWorstInstant),
    (10, Fault::Partition),
    (4, Fault::OneWayCut),
    (4, Fault::PartialCut),
    (2, Fault::Flapping),
    (2, Fault::Loss),
    (3, Fault::Delay),
    (2, Fault::ApiOutage),
    (3, Fault::ApiOverload),
    (1, Fault::Conflicts),
    (4, Fault::StaleWatch),
    (3, Fault::LeaderCrash),
    (3, Fault::LeaderPause),
    (2, Fault::LeaderCutOff),
    (4, Fault::DeviceTrouble),
    (2, Fault::Operator(Deed::ReplaceNode)),
    (3, Fault::Operator(Deed::EditPolicy)),
    (2, Fault::Operator(Deed::EditRights)),
    (2, Fault::Operator(Deed::Upgrade)),
    (1, Fault::Operator(Deed::Pause)),
    (2, Fault::Operator(Deed::Maintain)),
    (1, Fault::Operator(Deed::TakeLease)),
    (2, Fault::Operator(Deed::Fence)),
    (2, Fault::Operator(Deed::Confirm)),
    (2, Fault::Operator(Deed::Abort)),
    (2, Fault::Operator(Deed::PressPowerButton)),
];

/// Also says whether they are gentle: no reason to reset or fence any node.
pub fn pick_faults(rng: &mut Rng) -> (Vec<Fault>, bool) {
    match rng.u8(..50) {
        0 => (vec![Fault::ApiOutage], true),
        1 => ([Deed::Upgrade, Deed::EditPolicy, Deed::Pause].map(Fault::Operator).to_vec(), true),
        _ => {
            let (share, main) =
                (rng.u8(15..70), weighted(rng, &[(1, Fault::PowerLoss), (1, Fault::Partition)]));
            (
                FAULTS
                    .iter()
                    .map(|(_, fault)| *fault)
                    .filter(|fault| *fault == main || rng.u8(..100) < share)
                    .collect(),
                false,
            )
        }
    }
}

pub async fn storm(task: Task) {
    let (storm, mean_gap, faults) = {
        let world = task.world();
        let faults: Vec<_> =
            FAULTS.into_iter().filter(|(_, fault)| world.setup.faults.contains(fault)).collect();
        (world.setup.storm.clone(), world.setup.mean_gap, faults)
    };
    task.sleep(storm.start).await;
    let (mut next_at, mut seen) = (0, 0);
    while task.world().now < storm.end {
        {
            let mut world = task.world();
            // Rare races lie just after a step of an incident, so that is where a share of the faults goes.
            let is_step = |text: &str| text.starts_with(char::is_uppercase) && !text.starts_with("Blocked");
            let step =
                world.timeline[seen..].iter().rfind(|line| is_step(&line.text)).and_then(|line| line.about);
            let aimed = step.filter(|_| world.chance(35));
            if aimed.is_some() || world.now >= next_at {
                let (fault, anyone) = (weighted(&mut world.rng, &faults), world.any_machine());
                let troubled = world.api.incidents.rows.values().rfind(|it| it.is_open()).map(|it| it.host);
                let victim = aimed.or(troubled.filter(|_| world.chance(30))).unwrap_or(anyone);
                world.strike(fault, victim);
                next_at = world.now + world.rng.u64(..2 * mean_gap);
            }
            seen = world.timeline.len();
        }
        task.sleep_between(1, SECOND).await;
    }
    task.world().tell(None, "the faults stop");
}

impl World {
    pub fn is_likely(&self, fault: Fault) -> bool {
        self.setup.storm.contains(&self.now) && self.setup.faults.contains(&fault)
    }

    fn strike(&mut self, fault: Fault, victim: Host) {
        let most = weighted(&mut self.rng, &[(2, 3), (3, 15), (3, 60), (3, 200)]) * SECOND;
        let length = self.rng.u64(100..most).min(self.setup.storm.end - self.now);
        let until = self.now + length;
        let slot = self.leader().filter(|_| self.rng.u8(..10) > 0).unwrap_or(self.rng.usize(..REPLICAS));
        let boot = self.machines[victim].boot.as_ref().map(|boot| (boot.userland, boot.kubelet));
        let about = match fault {
            Fault::ApiOutage | Fault::ApiOverload | Fault::StaleWatch => None,
            Fault::LeaderCrash | Fault::LeaderPause | Fault::LeaderCutOff => None,
            _ => Some(victim),
        };
        self.tell(about, format!("<- {fault:?} ({length}ms)"));
        match fault {
            Fault::PowerLoss => {
                self.change_power(victim, Cause::Nature, |machine| machine.chassis_on = false);
                self.after(length, Pid::NATURE, move |world| world.revive(victim));
            }
            Fault::KernelPanic if boot.is_some() => {
                self.halt(victim, Cause::Nature);
                self.after(length, Pid::NATURE, move |world| world.revive(victim));
            }
            Fault::KernelPanic | Fault::PauseAtTheWorstInstant => {}
            Fault::Illness => self.fall_ill(victim, until),
            Fault::Reboot => self.reboot(victim),
            Fault::Freeze => boot.into_iter().for_each(|(userland, _)| self.pause(userland, length)),
            Fault::KubeletPause => boot.into_iter().for_each(|(_, kubelet)| self.pause(kubelet, length)),
            Fault::AgentPause => {
                self.agent_pid(victim).into_iter().for_each(|agent| self.pause(agent, length))
            }
            Fault::AgentCrash => self.crash_agent(victim),
            Fault::Partition
            | Fault::OneWayCut
            | Fault::PartialCut
            | Fault::Flapping
            | Fault::Loss
            | Fault::Delay => {
                self.break_links(fault, victim, until);
            }
            Fault::ApiOutage => self.api.down_until = self.api.down_until.max(until),
            Fault::ApiOverload => self.api.overloaded_until = self.api.overloaded_until.max(until),
            Fault::Conflicts => {
                for _ in 0..20 {
                    let delay = self.rng.u64(..=length / 10);
                    self.after(delay, Pid::NATURE, move |world| world.touch(victim));
                }
            }
            Fault::StaleWatch => {
                let mirror = &mut self.replicas[slot].mirror;
                let stalled = &mut mirror.stalled_until[self.rng.usize(..KINDS)];
                // A watch is begun afresh every twenty seconds.
                if *stalled + 5 * SECOND < self.now {
                    *stalled = until.min(self.now + 25 * SECOND);
                }
            }
            Fault::LeaderCrash => self.runtime.kill(self.replicas[slot].pid),
            Fault::LeaderPause => self.pause(self.replicas[slot].pid, length),
            Fault::LeaderCutOff => self.break_links(Fault::Partition, self.replicas[slot].host, until),
            Fault::DeviceTrouble => {
                let trouble = [Trouble::Slow, Trouble::Dead, Trouble::Stuck][self.rng.usize(..3)];
                if let Some(switch) = self.rng.choice(&mut self.machines[victim].switches) {
                    switch.trouble = Some((trouble, until));
                    self.tell(victim, format!("   a device is {trouble:?}"));
                }
            }
            Fault::Operator(deed) => self.operate(deed, victim, length),
        }
    }

    /// What nature stopped, someone starts again.
    pub fn revive(&mut self, host: Host) {
        if self.machines[host].stopped_by == Some(Cause::Nature) {
            self.switch_on_by_hand(host);
        }
    }

    /// A kubelet restarts a container even when it is cut off.
    fn crash_agent(&mut self, host: Host) {
        let Some(pod) = self.kill_agent(host) else { return };
        let (delay, kubelet) = (self.rng.u64(100..4 * SECOND), self.boot_of(host).kubelet);
        self.after(delay, kubelet, move |world| {
            if world.agent_pid(host).is_none() {
                world.start_agent(host, pod);
            }
        });
    }

    /// Someone else writes the Node and its incident, changing nothing that matters.
    fn touch(&mut self, host: Host) {
        self.api.nodes.edit(host, |_| {});
        if let Some(name) = self.api.open_incident(host).map(|(name, _)| name.clone()) {
            self.api.incidents.edit(name, |_| {});
        }
    }

    fn break_links(&mut self, fault: Fault, victim: Host, until: Millis) {
        let hosts = self.machines.len() + 1;
        let company = weighted(&mut self.rng, &[(7, 0), (1, 20), (1, 50)]);
        let island: Vec<_> =
            (0..hosts).map(|host| host == victim || (host + 1 < hosts && self.chance(company))).collect();
        let reach = if fault == Fault::Partition {
            100
        } else {
            weighted(&mut self.rng, &[(1, 50), (1, 75), (2, 100)])
        };
        let reach = if fault == Fault::PartialCut { 65 } else { reach };
        let rest: Vec<_> = island.iter().map(|inside| !inside && self.chance(reach)).collect();
        let effect = match fault {
            Fault::Flapping => Effect::Flap(self.rng.u64(300..20 * SECOND)),
            Fault::Loss => Effect::LosePercent(self.rng.u8(10..95)),
            Fault::Delay => {
                Effect::Delay(weighted(&mut self.rng, &[(2, 300), (2, 3 * SECOND), (1, 10 * SECOND)]))
            }
            _ => Effect::Cut,
        };
        let (from, to) = if self.rng.bool() { (island, rest) } else { (rest, island) };
        let both_ways = fault != Fault::OneWayCut;
        let list = |side: &[bool]| {
            let named = (0..hosts).filter(|host| side[*host]).take(8);
            named
                .map(|host| if host + 1 == hosts { "api".to_owned() } else { name(host) })
                .collect::<Vec<_>>()
                .join(",")
        };
        self.tell(
            None,
            format!("   {effect:?} {} {} {}", list(&from), if both_ways { "<->" } else { "->" }, list(&to)),
        );
        let during = self.now..until;
        if both_ways {
            self.disturb(Rule { from: to.clone(), to: from.clone(), during: during.clone(), effect });
        }
        self.disturb(Rule { from, to, during, effect });
    }
}
