//! What becomes of each packet.

use std::ops::Range;

use crate::runtime::{Millis, Pid};
use crate::world::{Host, World};

#[derive(Default)]
pub struct Network {
    pub rules: Vec<Rule>,
}

/// Trouble in one direction.
#[derive(Clone)]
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
    pub fn send(
        &mut self,
        from: Host,
        to: Host,
        pid: Pid,
        arrive: impl FnOnce(&mut World) + Clone + 'static,
    ) {
        let Some(latency) = self.transit(from, to) else { return };
        if latency > 1 && self.chance(20) {
            let again = latency + self.rng.u64(..=latency);
            self.after(again, pid, arrive.clone());
        }
        self.after(latency, pid, arrive);
    }

    pub fn disturb(&mut self, rule: Rule) {
        let now = self.now;
        self.network.rules.push(rule.clone());
        self.after(rule.during.end - now, Pid::WORLD, |world| {
            let now = world.now;
            world.network.rules.retain(|rule| now < rule.during.end);
        });
    }
}
