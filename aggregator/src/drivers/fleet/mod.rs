//! Many machines behind one account. They share a session and a list, in which each node finds its own.

mod inventory;
mod member;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use fencepost_core::device::Reading;
use fencepost_proto::crd::FenceDeviceSpec;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

pub use self::inventory::{Inventory, Listed};
pub use self::member::Member;
use super::endpoint::Endpoint;
use super::{Allowed, Fault, Power, Secrets, Target};

pub const NOT_PERMITTED: &str = "NotPermitted";

const FAILURE_LASTS: Duration = Duration::from_secs(2);
/// What checks may ask about single machines: five readings a second, and rights every two seconds after a burst.
const READ_GAP: Duration = Duration::from_millis(200);
const RIGHTS_GAP: Duration = Duration::from_secs(2);
const RIGHTS_BURST: u32 = 4;
const RIGHTS_LAST: Duration = Duration::from_secs(60 * 60);

#[async_trait::async_trait]
pub trait Platform: Sized + Send + Sync + 'static {
    /// Its block of a FenceDevice.
    type Spec;
    /// Where it is and how to log in. Nodes with equal accounts share one platform.
    type Account: PartialEq + Send + Sync;
    type Shared: Send + Sync;

    /// What to do if a node's machine is not in the list.
    const IF_MISSING: &'static str;
    /// If not, a list takes a request to each machine, and is made only to find one.
    const IS_BATCHED: bool = true;

    fn spec(device: &FenceDeviceSpec) -> Option<&Self::Spec>;

    fn account(spec: &Self::Spec, target: &Target, secrets: &Secrets) -> Result<Self::Account, Fault>;

    /// Does no I/O.
    fn new(account: &Self::Account, shared: &Self::Shared) -> Result<Self, Fault>;

    /// The ID that the Node's providerID gives.
    fn named(&self, _: &Target) -> Option<String> {
        None
    }

    async fn list(&self) -> Result<Inventory, Fault>;

    /// Always asks. Saved memory, and a state that is only the last known, are faults.
    async fn read(&self, id: &str) -> Result<Reading, Fault>;

    /// As `read`, but fails if the boot that was pinned may run elsewhere than the machine that is read.
    async fn read_for_proof(&self, id: &str) -> Result<Reading, Fault> {
        self.read(id).await
    }

    async fn check(&self, id: &str) -> Result<Reading, Fault> {
        self.read(id).await
    }

    /// Fails with [`NOT_PERMITTED`] if the account may not switch the machine.
    async fn check_rights(&self, _id: &str) -> Result<(), Fault> {
        Ok(())
    }

    async fn set(&self, id: &str, power: Power, allowed: Allowed<'_>) -> Result<(), Fault>;

    async fn is_destroyed(&self, _id: &str) -> Result<bool, Fault> {
        Ok(false)
    }

    fn expect_login(&self, _id: &str) {}

    fn bmc(&self, _id: &str) -> Option<Endpoint> {
        None
    }
}

/// Each lasts as long as one of its members.
pub struct Fleets<P: Platform> {
    shared: P::Shared,
    open: Mutex<Vec<Weak<Fleet<P>>>>,
}

impl<P: Platform> Fleets<P> {
    pub fn new(shared: P::Shared) -> Self {
        Self { shared, open: Mutex::default() }
    }

    fn of(&self, account: P::Account) -> Result<Arc<Fleet<P>>, Fault> {
        let mut open = self.open.lock();
        if let Some(fleet) = open.iter().filter_map(Weak::upgrade).find(|fleet| fleet.account == account) {
            return Ok(fleet);
        }
        let fleet = Arc::new(Fleet {
            platform: P::new(&account, &self.shared)?,
            account,
            listed: tokio::sync::Mutex::default(),
            next_read: Mutex::new(Instant::now()),
            rights: Mutex::new(Rights { known: HashMap::new(), paid_until: Instant::now() }),
        });
        open.retain(|fleet| fleet.strong_count() > 0);
        open.push(Arc::downgrade(&fleet));
        Ok(fleet)
    }
}

struct Fleet<P: Platform> {
    platform: P,
    account: P::Account,
    listed: tokio::sync::Mutex<Option<(Instant, Listing)>>,
    next_read: Mutex<Instant>,
    rights: Mutex<Rights>,
}

type Listing = Result<Arc<Inventory>, Fault>;

struct Rights {
    known: HashMap<String, (Instant, Result<(), Fault>)>,
    paid_until: Instant,
}

impl<P: Platform> Fleet<P> {
    /// Those who ask at the same time share one list.
    async fn inventory(&self, no_older_than: Duration) -> Listing {
        let mut listed = self.listed.lock().await;
        match &*listed {
            Some((at, list)) if at.elapsed() < if list.is_ok() { no_older_than } else { FAILURE_LASTS } => {
                list.clone()
            }
            _ => {
                let list = self.platform.list().await.map(Arc::new);
                listed.insert((Instant::now(), list)).1.clone()
            }
        }
    }

    async fn check(&self, id: &str) -> Result<Reading, Fault> {
        if P::IS_BATCHED {
            let turn = {
                let mut next = self.next_read.lock();
                let turn = (*next).max(Instant::now());
                *next = turn + READ_GAP;
                turn
            };
            sleep_until(turn).await;
        }
        self.platform.check(id).await
    }

    /// A machine whose turn has not come passes, unless it has failed before.
    async fn check_rights(&self, id: &str) -> Result<(), Fault> {
        let now = Instant::now();
        let last = {
            let mut rights = self.rights.lock();
            let last = rights.known.get(id).cloned();
            let is_fresh = last.as_ref().is_some_and(|(at, last)| last.is_ok() && at.elapsed() < RIGHTS_LAST);
            let last = last.map_or(Ok(()), |(_, last)| last);
            if is_fresh || rights.paid_until > now + RIGHTS_GAP * RIGHTS_BURST {
                return last;
            }
            rights.paid_until = rights.paid_until.max(now) + RIGHTS_GAP;
            last
        };
        let found = self.platform.check_rights(id).await;
        if found.as_ref().is_err_and(|fault| fault.reason != NOT_PERMITTED) {
            return last;
        }
        let known = &mut self.rights.lock().known;
        known.retain(|_, (at, _)| at.elapsed() < RIGHTS_LAST);
        known.insert(id.to_owned(), (now, found.clone()));
        found
    }
}
