//! A counter-example, in words.

use std::fmt::Write;

use crate::api::Record;
use crate::bounds::Bounds;
use crate::event::Event;
use crate::leader::Call;
use crate::network::{Delivery, Exchange};
use crate::world::World;

/// One line for each event: the tick, what happened, and what that changed.
pub fn format_trace(path: &[(World, Option<Event>)], bounds: &Bounds) -> String {
    let (mut text, mut tick) = (String::new(), 0);
    for ((before, event), (after, _)) in path.iter().zip(&path[1..]) {
        let Some(event) = *event else { break };
        tick += usize::from(event == Event::Tick);
        let (old, new) = (facts(before), facts(after));
        let changes: Vec<_> = new.into_iter().filter(|fact| !old.contains(fact)).collect();
        if event != Event::Tick || !changes.is_empty() {
            let line =
                format!("{tick:>5}  {:<58} {}", describe_event(event, before, bounds), changes.join("; "));
            let _ = writeln!(text, "{}", line.trim_end());
        }
    }
    text
}

fn facts(world: &World) -> Vec<String> {
    let mut facts = vec![
        format!("record {}", describe_record(world.api.record)),
        format!("timer {}", if world.node.device.left.is_some() { "runs" } else { "stopped" }),
        format!("{} revocation(s)", world.revocations),
    ];
    facts.extend(world.leaders().map(|(replica, _)| format!("replica {replica} leads")));
    facts.extend(world.leaders().filter_map(|(_, leader_state)| leader_state.call).map(|call| match call {
        Call::Inspect(_) => "inspecting".to_owned(),
        Call::Terminate => "terminating".to_owned(),
    }));
    let marks = [
        (!world.node.runs, "the node is reset"),
        (world.pods_terminating, "the pods are terminating"),
        (world.pods_restarted, "the pods run again"),
        (world.proved, "proved"),
    ];
    facts.extend(marks.into_iter().filter(|(holds, _)| *holds).map(|(_, mark)| mark.to_owned()));
    facts
}

fn describe_record(record: Option<Record>) -> String {
    record.map_or("absent".to_owned(), |record| format!("{:?} {}", record.phase, record.generation))
}

fn describe_event(event: Event, world: &World, bounds: &Bounds) -> String {
    let due = || world.node.begun.or_else(|| world.node.clone().begin(bounds));
    let due = || due().map_or_else(String::new, |action| format!("{action:?}"));
    match event {
        Event::Tick => "time passes".into(),
        Event::Send(exchange, delivery) => describe_exchange(exchange, world) + &describe_delivery(delivery),
        Event::Arrive(_, Delivery::Lost(_)) => "the late message is lost".into(),
        Event::Arrive(_, delivery) => format!("the late message arrives{}", describe_delivery(delivery)),
        Event::Work { succeeds: true } => format!("the agent does {}", due()),
        Event::Work { succeeds: false } => format!("the device refuses {}", due()),
        Event::PauseAgent => format!("the agent is paused just before {}", due()),
        Event::CrashAgent => "the agent crashes and starts again".into(),
        Event::ExitAgent => "the agent exits".into(),
        Event::RestartWitness(witness) => format!("witness {witness} restarts"),
        Event::Disk(witness, event) => format!("on the disk of witness {witness}: {event:?}"),
        Event::Reboot(first_write) => format!("the node boots, and its kubelet writes its {first_write:?}"),
        Event::Fence { by, answered: false } => format!("replica {by} takes a step of the fence"),
        Event::Fence { by, answered: true } => format!("replica {by} gets the API's answer"),
        Event::CancelRevocation(replica) => format!("replica {replica} gives up the fence"),
        Event::Watch(replica) => format!("replica {replica}'s watch moves on"),
        Event::Takeover { lag } => format!("a new leader takes over, {lag} change(s) behind"),
        Event::StepDown(replica) => format!("replica {replica} steps down"),
        Event::DeleteLease => "someone deletes the leader's Lease".into(),
        Event::DeleteRecord => "someone deletes the record".into(),
        Event::DeletePod => "someone deletes the agent's pod".into(),
        Event::TogglePause => format!("an operator {}", if world.paused { "resumes" } else { "pauses" }),
        Event::Edit => format!("from now on: {:?}", bounds.configs[world.config + 1]),
        Event::ToggleCut => format!("the cut {}", if world.cut_for.is_some() { "heals" } else { "begins" }),
    }
}

fn describe_exchange(exchange: Exchange, world: &World) -> String {
    let view = |replica| describe_record(world.view_of(replica));
    match exchange {
        Exchange::Report(replica) => format!("the agent reports to replica {replica}"),
        Exchange::RefusedReport(replica) => {
            format!("the agent reports to replica {replica}, and gets no grant")
        }
        Exchange::AskWitness(witness) => format!("the agent asks witness {witness}"),
        Exchange::AssignNode(by) => format!("replica {by} tells the agent: {}", view(by)),
        Exchange::AssignWitness(by, witness) => format!("replica {by} tells witness {witness}: {}", view(by)),
        Exchange::ReadLeftover => "the new agent reads its record".into(),
        Exchange::AskToDisarm => "the agent reads that its generation is over".into(),
        Exchange::WriteRecord(by) => format!("replica {by} writes the record"),
        Exchange::Campaign(replica) => format!("replica {replica} reads the Lease, and claims it if it may"),
    }
}

fn describe_delivery(delivery: Delivery) -> String {
    match delivery {
        Delivery::Prompt => String::new(),
        Delivery::Late(arrivals) => format!(" (message {} is late)", arrivals + 1),
        Delivery::Lost(arrivals) => format!(" (message {} is lost)", arrivals + 1),
    }
}
