//! What becomes of each packet.

use std::ops::Range;

use crate::faults::Fault;
use crate::runtime::{Millis, Pid, SECOND};
use crate::setup::weighted;
use crate::world::{Host, World, name};

#[derive(Default)]
pub struct Network {
    pub rules: Vec<Rule>,
}

/// Trouble in one direction.
pub struct Rule {
    /// By host.
    pub from: Vec<bool>,
    pub to: Vec<bool>,
    pub during: Range<Millis>,
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug)]
pub enum Effect {
    Cut,
    /// Cut for this long, then whole for as long.
    Flap(Millis),
    LosePercent(u8),
    /// Each packet is up to this late, which also reorders them. Some arrive twice.
    Delay(Millis),
}

impl World {
    /// How long a packet takes. `None` if it is lost.
    pub fn transit(&mut self, from: Host, to: Host) -> Option<Millis> {
        let mut latency = 1;
        for rule in &self.network.rules {
            if from == to || !rule.from[from] || !rule.to[to] || !rule.during.contains(&self.now) {
                continue;
            }
            match rule.effect {
                Effect::Cut => return None,
                Effect::Flap(period) if ((self.now - rule.during.start) / period).is_multiple_of(2) => {
                    return None;
                }
                Effect::LosePercent(percent) if self.rng.u8(..100) < percent => return None,
                Effect::Delay(most) => latency += self.rng.u64(..=most),
                Effect::Flap(_) | Effect::LosePercent(_) => {}
            }
        }
        Some(latency)
    }

    pub fn round_trip(&mut self, from: Host, to: Host) -> Option<Millis> {
        Some(self.transit(from, to)? + self.transit(to, from)?)
    }

    /// Hands a message to the process `pid`, if both get that far.
    pub fn send(&mut self, from: Host, to: Host, pid: Pid, arrive: impl FnOnce(&mut Self) + Clone + 'static) {
        let Some(latency) = self.transit(from, to) else { return };
        if latency > 1 && self.chance(20) {
            let again = latency + self.rng.u64(..=latency);
            self.after(again, pid, arrive.clone());
        }
        self.after(latency, pid, arrive);
    }

    /// Between the victim, perhaps with company, and some or all of the rest.
    pub fn break_links(&mut self, fault: Fault, victim: Host, until: Millis) {
        let api = self.control_plane();
        let company = weighted(&mut self.rng, &[(7, 0), (1, 20), (1, 50)]);
        let island: Vec<_> = (0..=api).map(|it| it == victim || (it < api && self.chance(company))).collect();
        let reach = match fault {
            Fault::Partition | Fault::PeersCut => 100,
            Fault::PartialCut => 65,
            _ => weighted(&mut self.rng, &[(1, 50), (1, 75), (2, 100)]),
        };
        let mut rest: Vec<_> = island.iter().map(|inside| !inside && self.chance(reach)).collect();
        rest[api] &= fault != Fault::PeersCut;
        let effect = match fault {
            Fault::Flapping => Effect::Flap(self.rng.u64(300..20 * SECOND)),
            Fault::Loss => Effect::LosePercent(self.rng.u8(10..95)),
            Fault::Delay => Effect::Delay(weighted(&mut self.rng, &[(2, 300), (2, 3_000), (1, 10_000)])),
            _ => Effect::Cut,
        };
        let (from, to) = if self.rng.bool() { (island, rest) } else { (rest, island) };
        let name = |host| if host == api { "api".to_owned() } else { name(host) };
        let list =
            |side: &[bool]| Vec::from_iter((0..=api).filter(|it| side[*it]).take(8).map(name)).join(",");
        let (during, arrow) = (self.now..until, if fault == Fault::OneWayCut { "->" } else { "<->" });
        self.log(None, format!("   {effect:?} {} {arrow} {}", list(&from), list(&to)));
        if fault != Fault::OneWayCut {
            self.network.rules.push(Rule {
                from: to.clone(),
                to: from.clone(),
                during: during.clone(),
                effect,
            });
        }
        self.network.rules.push(Rule { from, to, during, effect });
        self.after(until - self.now, Pid::WORLD, move |world| {
            world.network.rules.retain(|it| until < it.during.end)
        });
    }
}
