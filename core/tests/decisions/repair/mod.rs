//! Nodes that still run but need repair.

mod cure;
mod limits;
mod medik8s;
mod steps;
mod triggers;
mod undo;

use std::time::Duration;

use fencepost_core::repair::{ConditionRule, HeartbeatRule, Remedy, RepairStep, Rules, TemplateRef};

use crate::world::{World, secs};

const DEADLOCK: &str = "KernelDeadlock";
const HEARTBEAT: &str = "example.com/heartbeat";
/// How long each trigger must hold, and how long each step lasts.
const TRIPS: Duration = secs(10);
const STEP: Duration = secs(8);

fn condition(type_: &str, status: &str, duration: Duration) -> ConditionRule {
    ConditionRule { type_: type_.to_owned(), status: status.to_owned(), duration }
}

fn drain() -> RepairStep {
    RepairStep { remedy: Remedy::Drain, timeout: Some(STEP) }
}

fn template(name: &str) -> RepairStep {
    let template = TemplateRef { name: name.to_owned(), ..TemplateRef::default() };
    RepairStep { remedy: Remedy::Template(template), timeout: Some(STEP) }
}

fn fence() -> RepairStep {
    RepairStep { remedy: Remedy::Fence, timeout: None }
}

fn all_steps() -> [RepairStep; 3] {
    [drain(), template("reboot"), fence()]
}

/// Five well nodes, under a policy with these steps.
fn repairing_by(steps: &[RepairStep]) -> World {
    let rules = Rules {
        conditions: [(DEADLOCK, "True"), ("Ready", "False"), ("Ready", "Unknown")]
            .map(|(type_, status)| condition(type_, status, TRIPS))
            .into(),
        heartbeats: vec![HeartbeatRule { annotation: HEARTBEAT.to_owned(), timeout: TRIPS }],
        steps: steps.to_vec(),
    };
    World::under(|policy| policy.repair = rules.clone())
}

/// The same, and n0 has just turned unhealthy.
fn unhealthy(steps: &[RepairStep]) -> World {
    let mut world = repairing_by(steps);
    world.set_unhealthy(0);
    world
}

/// With all three steps, run until this timeline entry is the latest that was stored.
fn at(step: &str) -> World {
    let mut world = unhealthy(&all_steps());
    world.reach(0, step);
    world
}

impl World {
    fn set_unhealthy(&mut self, node: usize) {
        self.set_condition(node, DEADLOCK, "True");
    }

    fn set_healthy(&mut self, node: usize) {
        self.set_condition(node, DEADLOCK, "False");
    }

    #[track_caller]
    fn reach(&mut self, node: usize, step: &str) -> Duration {
        self.until(|world| world.steps(node).contains(&step))
    }

    fn is_quiet(&self) -> bool {
        self.incidents.is_empty()
    }
}

/// Within the few ticks that a step and its actions take.
#[track_caller]
fn assert_about(took: Duration, expected: Duration) {
    assert!(took.abs_diff(expected) <= Duration::from_millis(500), "{took:?}, not {expected:?}");
}
