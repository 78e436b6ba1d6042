//! An Event for each pause and each resume, however it was made.

use fencepost_core::policy::Pause;
use fencepost_proto::names::{PAUSE_AUTHOR, PAUSE_REASON};
use kube::{Resource, ResourceExt};

use super::{Index, pause_of};
use crate::kubernetes::events::Event;

#[derive(Clone, Default, PartialEq)]
pub(super) struct PauseStamp {
    pause: Pause,
    author: Option<String>,
}

impl Index {
    pub(super) fn see_pause<K: Resource<DynamicType = ()>>(&mut self, object: &K) {
        let new =
            PauseStamp { pause: pause_of(object), author: object.annotations().get(PAUSE_AUTHOR).cloned() };
        let key = key::<K>(&object.name_any());
        let old = match new == PauseStamp::default() {
            true => self.pauses.remove(&key),
            false => self.pauses.insert(key, new.clone()),
        };
        let old = old.unwrap_or_default();
        // An author that has not changed is that of an earlier pause.
        let author = new.author.as_ref().filter(|_| new.author != old.author);
        if new.pause == old.pause && (author.is_none() || new.pause == Pause::None) {
            return;
        }
        let mut note = format!("the {} is {}", K::kind(&()), new.pause);
        if let Some((_, user)) = author.and_then(|author| author.split_once(" by ")) {
            note += &format!(", as {user} asked");
            note.extend(object.annotations().get(PAUSE_REASON).map(|reason| format!(": {reason}")));
        }
        let reason = if new.pause == Pause::None { "Resumed" } else { "Paused" };
        // Only the leader listens.
        let _ = self.pause_events.send(Event::on(object, reason, note));
    }

    pub(super) fn forget_pause<K: Resource<DynamicType = ()>>(&mut self, name: &str) {
        self.pauses.remove(&key::<K>(name));
    }
}

fn key<K: Resource<DynamicType = ()>>(name: &str) -> String {
    format!("{}/{name}", K::kind(&()))
}
