//! The witness's state machine, behind the keys that authenticate its wards.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use fencepost_core::ids::NodeUid;
use fencepost_core::report::{MAX_TARGETS, Promise};
use fencepost_core::time::Mono;
use fencepost_core::watchdog::witness::{self, Refusal, Ward};
use fencepost_proto::clock::mono;
use fencepost_proto::peer::Key;
use fencepost_proto::v1;

use crate::lock;

pub struct Witness(Mutex<State>);

/// The clock is read under this state's lock, so that grants and promises are timed in their true order.
struct State {
    machine: witness::Witness,
    keys: BTreeMap<NodeUid, Key>,
}

impl Witness {
    pub fn new(started: Mono) -> Self {
        Self(Mutex::new(State { machine: witness::Witness::new(started), keys: BTreeMap::new() }))
    }

    pub fn assign(&self, wards: &[v1::Ward]) {
        let wards = || wards.iter().take(MAX_TARGETS);
        let key = |ward: &v1::Ward| Some((ward.holder_uid.as_str().into(), Key::new(&ward.key)?));
        let ward = |ward: &v1::Ward| {
            Some(Ward {
                holder: ward.holder_uid.as_str().into(),
                generation: ward.generation,
                terms: ward.terms?.into(),
                revocation: ward.revocation_id,
            })
        };
        let mut state = lock(&self.0);
        state.keys = wards().filter_map(key).collect();
        state.machine.assign(wards().filter_map(ward), mono());
    }

    pub fn answer(&self, request: &v1::LeaseRequest) -> Result<v1::LeaseGrant, Refusal> {
        let holder = request.holder_uid.as_str().into();
        let State { machine, keys } = &mut *lock(&self.0);
        let key = keys.get(&holder).filter(|key| key.made_request(request)).ok_or(Refusal::Stranger)?;
        machine.grant(&holder, request.generation, Duration::from_micros(request.asked_at_us), mono())?;
        Ok(key.grant(request))
    }

    pub fn promises(&self) -> Vec<Promise> {
        lock(&self.0).machine.promises(mono())
    }
}
