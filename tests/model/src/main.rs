//! An exhaustive model check of the watchdog protocol and leader change. `docs/model.md` says what it covers.

mod api;
mod arming;
mod bounds;
mod disk;
mod election;
mod event;
mod exchange;
mod leader;
mod network;
mod node;
mod properties;
mod searches;
mod shared;
mod trace;
mod world;

use std::process::{self, ExitCode};
use std::sync::Mutex;
use std::thread;
use std::time::Instant;

use stateright::{Checker, Expectation, HasDiscoveries, Model};

use crate::bounds::Bounds;

const USAGE: &str = "usage: model [--deep] [SEARCH...]";
/// A search that takes this many steps has outgrown its bounds, and is stopped before memory runs out.
const MAX_STEPS: usize = 30_000_000;
const SEARCHES_AT_ONCE: usize = 2;

fn main() -> ExitCode {
    let searches = match choose(std::env::args().skip(1).collect()) {
        Ok(searches) => Mutex::new(searches.into_iter()),
        Err(problem) => {
            eprintln!("{problem}\n{USAGE}");
            return ExitCode::from(2);
        }
    };
    let work = || {
        while let Some(bounds) = searches.lock().ok().and_then(|mut searches| searches.next()) {
            if let Err(failure) = search(bounds) {
                println!("{failure}");
                process::exit(1);
            }
        }
    };
    thread::scope(|scope| (0..SEARCHES_AT_ONCE).for_each(|_| drop(scope.spawn(work))));
    ExitCode::SUCCESS
}

fn choose(mut names: Vec<String>) -> Result<Vec<Bounds>, String> {
    let deep = names.extract_if(.., |name| name == "--deep").count() > 0;
    let mut searches = if deep { searches::deep() } else { searches::quick() };
    let known: Vec<_> = searches.iter().map(|bounds| bounds.name).collect();
    if let Some(name) = names.iter().find(|name| !known.contains(&name.as_str())) {
        return Err(format!("there is no search `{name}`, only: {}", known.join(", ")));
    }
    searches.retain(|bounds| names.is_empty() || names.iter().any(|name| name == bounds.name));
    Ok(searches)
}

/// Breadth first and on one thread, so that a counter-example is short, and the same each time.
fn search(bounds: Bounds) -> Result<(), String> {
    let (name, began) = (bounds.name, Instant::now());
    let checker = bounds.checker().finish_when(HasDiscoveries::AnyFailures).target_state_count(MAX_STEPS);
    let checker = checker.spawn_bfs().join();
    let mut found = checker.discoveries();
    let (promises, goals): (Vec<_>, Vec<_>) =
        checker.model().properties().into_iter().partition(|it| it.expectation == Expectation::Always);

    if let Some((promise, path)) = promises.iter().find_map(|promise| found.remove_entry(promise.name)) {
        let story = trace::format_trace(&path.into_vec(), checker.model());
        return Err(format!("{name}: a counter-example to \"{promise}\"\n tick\n{story}"));
    }
    let (states, steps) = (checker.unique_state_count(), checker.state_count());
    if steps >= MAX_STEPS {
        return Err(format!("{name}: unfinished after {states} states and {steps} steps"));
    }
    if let Some(goal) = goals.iter().find(|goal| !found.contains_key(goal.name)) {
        return Err(format!("{name}: none of {states} states shows \"{}\"", goal.name));
    }
    println!("{name:<21} holds in {states:>9} states, {steps:>10} steps, {:>5.1?}", began.elapsed());
    Ok(())
}
