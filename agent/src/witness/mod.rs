//! The witness's state machine, behind the keys that authenticate its wards.

mod saver;
mod store;

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use fencepost_core::ids::NodeUid;
use fencepost_core::report::{MAX_TARGETS, Promise};
use fencepost_core::time::Mono;
use fencepost_core::watchdog::witness::{self, Refusal, SavedWard, Ward};
use fencepost_proto::clock::mono;
use fencepost_proto::peer::Key;
use fencepost_proto::v1;
pub use store::Store;
use tracing::{info, warn};

use crate::{Changes, lock};

pub struct Witness {
    state: Mutex<State>,
    saver: OnceLock<Thread>,
}

/// The clock is read under this state's lock, so that grants and promises are timed in their true order.
struct State {
    machine: witness::Witness,
    /// As they were assigned, for their keys.
    wards: BTreeMap<NodeUid, v1::Ward>,
}

impl Witness {
    pub fn new(started: Mono) -> Self {
        let state = State { machine: witness::Witness::new(started), wards: BTreeMap::new() };
        Self { state: Mutex::new(state), saver: OnceLock::new() }
    }

    /// Starts again from what `store` holds, and starts the thread that keeps it up to date.
    pub fn persist_in(self: &Arc<Self>, store: Store, changes: Changes) -> io::Result<()> {
        let saved = store.read().unwrap_or_else(|error| {
            warn!(%error, "cannot read the saved wards, so this agent grants no lease for a while");
            Vec::new()
        });
        info!(wards = saved.len(), "read the saved wards");
        let machine = witness::Witness::restore(&for_core(&saved), mono());
        let wards = saved.into_iter().filter_map(|saved| saved.ward);
        *lock(&self.state) = State { machine, wards: wards.map(by_holder).collect() };

        let witness = Arc::downgrade(self);
        let saver = thread::Builder::new()
            .name("wards".into())
            .spawn(move || saver::run(&witness, store, &changes))?;
        self.saver.get_or_init(|| saver.thread().clone());
        Ok(())
    }

    pub fn assign(&self, assigned: &[v1::Ward]) {
        let assigned = || assigned.iter().take(MAX_TARGETS);
        let State { machine, wards } = &mut *lock(&self.state);
        let before = std::mem::replace(wards, assigned().cloned().map(by_holder).collect());
        for (holder, ward) in wards.iter_mut().filter(|(_, ward)| ward.key.is_empty()) {
            if let Some(known) = before.get(holder).filter(|known| known.generation == ward.generation) {
                ward.key.clone_from(&known.key);
            }
        }
        machine.assign(assigned().filter_map(ward_from_wire), mono());
        self.wake_saver();
    }

    pub fn answer(&self, request: &v1::LeaseRequest) -> Result<v1::LeaseGrant, Refusal> {
        let holder = request.holder_uid.as_str().into();
        let State { machine, wards } = &mut *lock(&self.state);
        let key = wards.get(&holder).and_then(|ward| Key::new(&ward.key));
        let key = key.filter(|key| key.made_request(request)).ok_or(Refusal::UnknownHolder)?;
        machine.grant(&holder, request.generation, Duration::from_micros(request.asked_at_us), mono())?;
        // The holder starts its timer on a first grant, so the next process must grant too.
        self.wake_saver();
        Ok(key.grant(request))
    }

    pub fn promises(&self) -> Vec<Promise> {
        lock(&self.state).machine.promises(mono())
    }

    fn wake_saver(&self) {
        self.saver.get().inspect(|saver| saver.unpark());
    }

    /// What to write, unless `stored` is up to date. Disarmed wards are left out, so an uninstall leaves no file.
    fn begin_save(&self, stored: Option<&[v1::SavedWard]>) -> Option<Vec<v1::SavedWard>> {
        let State { machine, wards } = &mut *lock(&self.state);
        let with_key = |saved: SavedWard| {
            let ward = wards.get(&saved.holder).filter(|ward| !ward.disarmed)?;
            let ward = Some(v1::Ward { revocation_id: None, ..ward.clone() });
            Some(v1::SavedWard { ward, may_grant: saved.may_grant })
        };
        let wanted: Vec<_> = machine.to_save(mono()).into_iter().filter_map(with_key).collect();
        (stored != Some(&wanted)).then(|| {
            machine.begin_save();
            wanted
        })
    }

    fn finish_save(&self, stored: &[v1::SavedWard]) {
        lock(&self.state).machine.finish_save(&for_core(stored));
    }
}

fn by_holder(ward: v1::Ward) -> (NodeUid, v1::Ward) {
    (ward.holder_uid.as_str().into(), ward)
}

fn ward_from_wire(ward: &v1::Ward) -> Option<Ward> {
    let (holder, terms) = (ward.holder_uid.as_str().into(), ward.terms?.into());
    Some(Ward { holder, generation: ward.generation, terms, revocation: ward.revocation_id })
}

fn for_core(saved: &[v1::SavedWard]) -> Vec<SavedWard> {
    let one = |saved: &v1::SavedWard| {
        let Ward { holder, generation, terms, .. } = ward_from_wire(saved.ward.as_ref()?)?;
        Some(SavedWard { holder, generation, terms, may_grant: saved.may_grant })
    };
    saved.iter().filter_map(one).collect()
}
