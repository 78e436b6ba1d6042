//! A counter-example, in words.

use std::fmt::Write;

use crate::api::Record;
use crate::bounds::Bounds;
use crate::event::Event;
use crate::leader::Call;
use crate::network::{Errand, Fate};
use crate::world::World;

/// One line for each event: the tick, what happened, and what that changed.
pub fn tell(path: &[(World, Option<Event>)], bounds: &Bounds) -> String {
    let (mut text, mut tick) = (String::new(), 0);
    for ((before, event), (after, _)) in path.iter().zip(&path[1..]) {
        let Some(event) = *event else { break };
        tick += usize::from(event == Event::Tick);
        let (old, new) = (facts(before), facts(after));
        let changes: Vec<_> = new.into_iter().filter(|fact| !old.contains(fact)).collect();
        if event != Event::Tick || !changes.is_empty() {
            let line = format!("{tick:>5}  {:<58} {}", sentence(event, before, bounds), changes.join("; "));
            let _ = writeln!(text, "{}", line.trim_end());
        }
    }
    text
}

fn facts(world: &World) -> Vec<String> {
    let mut facts = vec![
        format!("record {}", spoken(world.api.record)),
        format!("timer {}", if world.node.device.left.is_some() { "runs" } else { "stopped" }),
        format!("{} revocation(s)", world.revocations),
    ];
    facts.extend(world.leaders().map(|(replica, _)| format!("replica {replica} leads")));
    facts.extend(world.leaders().filter_map(|(_, office)| office.call).map(|call| match call {
        Call::Look(_) => "looking".to_owned(),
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

fn spoken(record: Option<Record>) -> String {
    record.map_or("absent".to_owned(), |record| format!("{:?} {}", record.phase, record.generation))
}

fn sentence(event: Event, world: &World, bounds: &Bounds) -> String {
    let due = || world.node.begun.or_else(|| world.node.clone().begin(bounds));
    let due = || due().map_or_else(String::new, |action| format!("{action:?}"));
    match event {
        Event::Tick => "time passes".into(),
        Event::Send(errand, fate) => errand_of(errand, world) + &aside(fate),
        Event::Arrive(_, Fate::Lost(_)) => "the late message is lost".into(),
        Event::Arrive(_, fate) => format!("the late message arrives{}", aside(fate)),
        Event::Work { succeeds: true } => format!("the agent does {}", due()),
        Event::Work { succeeds: false } => format!("the device refuses {}", due()),
        Event::PauseAgent => format!("the agent is paused just before {}", due()),
        Event::CrashAgent => "the agent crashes and starts again".into(),
        Event::ExitAgent => "the agent exits".into(),
        Event::RestartWitness(witness) => format!("witness {witness} restarts"),
        Event::Disk(witness, event) => format!("on the disk of witness {witness}: {event:?}"),
        Event::Reboot(comeback) => format!("the node boots, and its kubelet writes its {comeback:?}"),
        Event::Fence { by, answered: false } => format!("replica {by} takes a step of the fence"),
        Event::Fence { by, answered: true } => format!("replica {by} gets the API's answer"),
        Event::Relent(replica) => format!("replica {replica} gives up the fence"),
        Event::Watch(replica) => format!("replica {replica}'s watch moves on"),
        Event::Takeover { lag } => format!("a new leader takes over, {lag} change(s) behind"),
        Event::StepDown(replica) => format!("replica {replica} steps down"),
        Event::DeleteLease => "someone deletes the leader's Lease".into(),
        Event::DeleteRecord => "someone deletes the record".into(),
        Event::DeletePod => "someone deletes the agent's pod".into(),
        Event::TogglePause => format!("an operator {}", if world.paused { "resumes" } else { "pauses" }),
        Event::Edit => format!("from now on: {:?}", bounds.designs[world.design + 1]),
        Event::ToggleCut => format!("the cut {}", if world.cut_for.is_some() { "heals" } else { "begins" }),
    }
}

fn errand_of(errand: Errand, world: &World) -> String {
    let view = |replica| spoken(world.view_of(replica));
    match errand {
        Errand::Report(replica) => format!("the agent reports to replica {replica}"),
        Errand::RefusedReport(replica) => {
            format!("the agent reports to replica {replica}, and gets no grant")
        }
        Errand::AskWitness(witness) => format!("the agent asks witness {witness}"),
        Errand::AssignNode(by) => format!("replica {by} tells the agent: {}", view(by)),
        Errand::AssignWitness(by, witness) => format!("replica {by} tells witness {witness}: {}", view(by)),
        Errand::Recall => "the new agent reads its record".into(),
        Errand::AskIfOver => "the agent reads that its generation is over".into(),
        Errand::WriteRecord(by) => format!("replica {by} writes the record"),
        Errand::Campaign(replica) => format!("replica {replica} reads the Lease, and claims it if it may"),
    }
}

fn aside(fate: Fate) -> String {
    match fate {
        Fate::Prompt => String::new(),
        Fate::Late(arrivals) => format!(" (message {} is late)", arrivals + 1),
        Fate::Lost(arrivals) => format!(" (message {} is lost)", arrivals + 1),
    }
}
