//! Virtual time. One queue holds everything that is yet to happen, so one seed gives one order of events.

use std::cell::{Cell, RefCell, RefMut};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker};

use crate::world::World;

/// True time, which no simulated process can read.
pub type Millis = u64;
pub const SECOND: Millis = 1_000;
pub const MINUTE: Millis = 60 * SECOND;

/// Anything that can be killed or paused, together with its children.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pid(usize);

impl Pid {
    /// Owns what happens whoever dies: packets on their way, and the laws of physics.
    pub const WORLD: Self = Self(0);
}

struct Process {
    parent: Pid,
    alive: bool,
    paused_until: Millis,
}

enum Job {
    Task(Pin<Box<dyn Future<Output = ()>>>),
    Call(Box<dyn FnOnce(&mut World)>),
}

pub struct Runtime {
    /// When, then in which order, then where in `jobs`.
    queue: BinaryHeap<Reverse<(Millis, u32, u32)>>,
    jobs: Vec<Option<(Pid, Job)>>,
    free: Vec<u32>,
    order: u32,
    processes: Vec<Process>,
    executor: Weak<Executor>,
}

pub struct Executor {
    pub world: RefCell<World>,
    /// How long the task that has just yielded wants to sleep.
    delay: Cell<Millis>,
}

/// What a task holds.
#[derive(Clone)]
pub struct Task {
    executor: Rc<Executor>,
    pub pid: Pid,
}

impl Task {
    pub fn world(&self) -> RefMut<'_, World> {
        self.executor.world.borrow_mut()
    }

    /// The only way to yield.
    pub fn sleep(&self, delay: Millis) -> impl Future<Output = ()> {
        let mut slept = false;
        poll_fn(move |_| {
            if std::mem::replace(&mut slept, true) {
                return Poll::Ready(());
            }
            self.executor.delay.set(delay);
            Poll::Pending
        })
    }

    pub async fn sleep_between(&self, least: Millis, most: Millis) {
        let delay = self.world().rng.u64(least..=most);
        self.sleep(delay).await;
    }
}

impl Runtime {
    fn push(&mut self, at: Millis, pid: Pid, job: Job) {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.jobs.push(None);
            self.jobs.len() as u32 - 1
        });
        self.jobs[slot as usize] = Some((pid, job));
        self.order += 1;
        self.queue.push(Reverse((at, self.order, slot)));
    }

    fn pop(&mut self, until: Millis) -> Option<(Millis, Pid, Job)> {
        let Reverse((at, _, slot)) = *self.queue.peek().filter(|Reverse((at, ..))| *at <= until)?;
        self.queue.pop();
        self.free.push(slot);
        self.jobs[slot as usize].take().map(|(pid, job)| (at, pid, job))
    }

    /// When the process can next run. `None` if it is dead.
    pub fn awake_at(&self, mut pid: Pid) -> Option<Millis> {
        let mut awake_at = 0;
        while pid != Pid::WORLD {
            let process = self.processes.get(pid.0).filter(|process| process.alive)?;
            (awake_at, pid) = (awake_at.max(process.paused_until), process.parent);
        }
        Some(awake_at)
    }

    pub fn fork(&mut self, parent: Pid) -> Pid {
        self.processes.push(Process { parent, alive: true, paused_until: 0 });
        Pid(self.processes.len() - 1)
    }

    pub fn kill(&mut self, pid: Pid) {
        self.processes[pid.0].alive = false;
    }

    pub fn pause(&mut self, pid: Pid, until: Millis) {
        let process = &mut self.processes[pid.0];
        process.paused_until = process.paused_until.max(until);
    }
}

impl World {
    pub fn is_alive(&self, pid: Pid) -> bool {
        self.runtime.awake_at(pid).is_some()
    }

    pub fn is_running(&self, pid: Pid) -> bool {
        self.runtime.awake_at(pid).is_some_and(|at| at <= self.now)
    }

    pub fn spawn<F: Future<Output = ()> + 'static>(&mut self, pid: Pid, task: impl FnOnce(Task) -> F) {
        let executor = self.runtime.executor.upgrade().expect("the executor owns the world");
        self.runtime.push(self.now, pid, Job::Task(Box::pin(task(Task { executor, pid }))));
    }

    pub fn after(&mut self, delay: Millis, pid: Pid, call: impl FnOnce(&mut World) + 'static) {
        self.runtime.push(self.now + delay, pid, Job::Call(Box::new(call)));
    }

    /// For a message. One that takes a millisecond arrives at once, which saves most events.
    pub fn soon(&mut self, delay: Millis, call: impl FnOnce(&mut World) + 'static) {
        if delay <= 1 { call(self) } else { self.after(delay, Pid::WORLD, call) }
    }
}

impl Executor {
    pub fn new(world: impl FnOnce(Runtime) -> World) -> Rc<Self> {
        Rc::new_cyclic(|executor| {
            let runtime = Runtime {
                queue: BinaryHeap::new(),
                jobs: Vec::new(),
                free: Vec::new(),
                order: 0,
                processes: vec![Process { parent: Pid::WORLD, alive: true, paused_until: 0 }],
                executor: executor.clone(),
            };
            Self { world: RefCell::new(world(runtime)), delay: Cell::new(0) }
        })
    }

    /// Stops early at a broken promise.
    pub fn run_until(&self, until: Millis) {
        let mut world = self.world.borrow_mut();
        while world.violation.is_none() {
            let Some((at, pid, job)) = world.runtime.pop(until) else { return world.now = until };
            world.now = at;
            match (world.runtime.awake_at(pid), job) {
                (None, _) => {}
                (Some(awake_at), job) if awake_at > at => world.runtime.push(awake_at, pid, job),
                (_, Job::Call(call)) => call(&mut world),
                (_, Job::Task(mut task)) => {
                    drop(world);
                    let polled = task.as_mut().poll(&mut Context::from_waker(Waker::noop()));
                    world = self.world.borrow_mut();
                    if polled.is_pending() {
                        world.runtime.push(at + self.delay.get(), pid, Job::Task(task));
                    }
                }
            }
        }
    }

    /// Tasks hold the executor, so it outlives the run unless they are dropped.
    pub fn drop_tasks(&self) {
        let jobs = std::mem::take(&mut self.world.borrow_mut().runtime.jobs);
        drop(jobs);
    }
}
