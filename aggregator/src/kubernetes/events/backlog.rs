//! Events that can wait. Of those with the same key, only the latest is worth sending.

use std::collections::{HashMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;
use tracing::warn;

use super::Event;

/// Two for each node of the largest cluster.
const MOST: usize = 10_000;

#[derive(Default)]
pub struct Backlog {
    waiting: Mutex<Waiting>,
    grown: Notify,
}

#[derive(Default)]
struct Waiting {
    order: VecDeque<String>,
    latest: HashMap<String, Event>,
}

impl Backlog {
    pub fn put(&self, key: String, event: Event) {
        let mut waiting = self.waiting();
        if !waiting.latest.contains_key(&key) {
            if waiting.order.len() == MOST {
                return warn!(reason = event.reason, "too many Events are waiting; dropping one");
            }
            waiting.order.push_back(key.clone());
        }
        waiting.latest.insert(key, event);
        self.grown.notify_one();
    }

    /// Loses nothing if it is cancelled.
    pub async fn next(&self) -> Event {
        loop {
            match self.pop() {
                Some(event) => return event,
                None => self.grown.notified().await,
            }
        }
    }

    fn pop(&self) -> Option<Event> {
        let mut waiting = self.waiting();
        let key = waiting.order.pop_front()?;
        waiting.latest.remove(&key)
    }

    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubernetes::events::queue;

    fn event(reason: &str) -> Event {
        Event::on_node("n1", &Default::default(), reason, "")
    }

    #[tokio::test]
    async fn a_full_backlog_keeps_the_latest_of_each_key_and_holds_up_no_other_event() {
        let (events, mut queue) = queue();
        for key in 0..MOST + 10 {
            events.publish_low_priority(key.to_string(), event("Waiting"));
        }
        events.publish_low_priority("0".to_owned(), event("Ready"));
        events.publish(event("Fenced"));

        for expected in ["Fenced", "Ready", "Waiting"] {
            assert_eq!(queue.next().await.unwrap().reason, expected);
        }
        assert_eq!(std::iter::from_fn(|| events.backlog.pop()).count(), MOST - 2);
    }
}
