//! The power driver for one machine of a fleet.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use fencepost_core::device::{PowerState, Reading};
use fencepost_core::identity::{SystemUuid, is_spelling_of};
use fencepost_proto::crd::FenceDeviceSpec;

use super::{Fleet, Fleets, Inventory, Platform};
use crate::drivers::endpoint::Endpoint;
use crate::drivers::{Allowed, Checked, Fault, Power, PowerDriver, Secrets, Target};

const LIST_LASTS: Duration = Duration::from_secs(30);
/// For a machine that is not in the list, and may be new.
const LIST_LASTS_IF_MISSING: Duration = Duration::from_secs(5);
/// For a list that is not batched. With a wrong password, each one is a failed login to every machine.
const SEARCH_LASTS: Duration = Duration::from_secs(5 * 60);

pub struct Member<P: Platform> {
    place: Place<P>,
    /// The pinned machine, or else the one that a fence has found.
    id: OnceLock<String>,
}

pub struct Place<P: Platform> {
    fleet: Arc<Fleet<P>>,
    target: Target,
}

impl<P: Platform> PartialEq for Place<P> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.fleet, &other.fleet) && self.target == other.target
    }
}

#[async_trait::async_trait]
impl<P: Platform> PowerDriver for Member<P> {
    type Spec = P::Spec;
    type Settings = Place<P>;
    type Shared = Fleets<P>;

    fn spec(device: &FenceDeviceSpec) -> Option<&P::Spec> {
        P::spec(device)
    }

    fn resolve(
        spec: &P::Spec,
        target: &Target,
        secrets: &Secrets,
        fleets: &Fleets<P>,
    ) -> Result<Place<P>, Fault> {
        Ok(Place { fleet: fleets.of(P::account(spec, target, secrets)?)?, target: target.clone() })
    }

    fn new(place: Place<P>, _: &Fleets<P>) -> Self {
        Self { id: place.target.machine.clone().map(OnceLock::from).unwrap_or_default(), place }
    }

    fn settings(&self) -> &Place<P> {
        &self.place
    }

    fn bmc(&self) -> Option<Endpoint> {
        self.place.fleet.platform.bmc(self.id.get()?)
    }

    fn expect_login(&self) {
        self.id.get().into_iter().for_each(|id| self.place.fleet.platform.expect_login(id));
    }

    async fn glance(&self) -> Result<Reading, Fault> {
        self.place.fleet.platform.read(self.id().await?).await
    }

    async fn read(&self) -> Result<Reading, Fault> {
        let fleet = &self.place.fleet;
        let reading = fleet.platform.read_for_proof(self.id().await?).await?;
        // The node may have become a copy of this machine since its last check.
        if let Some(uuid) =
            reading.uuid.as_ref().filter(|_| P::IS_BATCHED && reading.state == PowerState::Off)
        {
            fleet.inventory(LIST_LASTS).await?.only_with(uuid)?;
        }
        Ok(reading)
    }

    /// Looks for the machine again, so that the pin follows it.
    async fn check(&self) -> Result<Checked, Fault> {
        let Place { fleet, target } = &self.place;
        if let Some(id) = target.machine.as_ref().filter(|_| !P::IS_BATCHED) {
            let reading = fleet.check(id).await?;
            if self.may_be_own(reading.uuid.as_deref()) {
                return Ok(Checked { reading, machine: Some(id.clone()) });
            }
        }
        let (id, inventory) = self.find().await?;
        let reading = match inventory
            .get(&id)
            .filter(|listed| listed.is_on && self.may_be_own(listed.uuid.as_deref()))
        {
            Some(listed) => Reading { state: PowerState::On, uuid: listed.uuid.clone(), uncertainty: None },
            None => fleet.check(&id).await?,
        };
        fleet.check_rights(&id).await?;
        Ok(Checked { reading, machine: Some(id) })
    }

    async fn is_destroyed(&self) -> Result<bool, Fault> {
        let Some(pinned) = &self.place.target.machine else { return Ok(false) };
        self.place.fleet.platform.is_destroyed(pinned).await
    }

    async fn set(&self, power: Power, allowed: Allowed<'_>) -> Result<(), Fault> {
        self.place.fleet.platform.set(self.id().await?, power, allowed).await
    }
}

impl<P: Platform> Member<P> {
    async fn id(&self) -> Result<&str, Fault> {
        if let Some(id) = self.id.get() {
            return Ok(id);
        }
        let (found, _) = self.find().await?;
        Ok(self.id.get_or_init(|| found))
    }

    fn may_be_own(&self, uuid: Option<&str>) -> bool {
        uuid.zip(self.uuid()).is_none_or(|(given, own)| is_spelling_of(given, own))
    }

    fn uuid(&self) -> Option<&str> {
        let Target { system_uuid, instance_id, .. } = &self.place.target;
        system_uuid.iter().chain(instance_id).map(String::as_str).find(|it| SystemUuid::parse(it).is_some())
    }

    async fn find(&self) -> Result<(String, Arc<Inventory>), Fault> {
        let Place { fleet, target } = &self.place;
        let (uuid, named) = (self.uuid(), target.machine.clone().or_else(|| fleet.platform.named(target)));
        if uuid.is_none() && named.is_none() {
            let message = "the Node has neither a providerID that names its machine, nor a system UUID of its own; set one";
            return Err(Fault::new("NoInstanceID", message));
        }
        let mut inventory = fleet.inventory(if P::IS_BATCHED { LIST_LASTS } else { SEARCH_LASTS }).await?;
        let search = |inventory: &Inventory| {
            let listed = uuid.map(|uuid| inventory.only_with(uuid)).transpose()?.flatten();
            Ok(listed.map(|listed| listed.id.clone()).or_else(|| named.clone()))
        };
        if P::IS_BATCHED && search(&inventory)?.is_none() {
            inventory = fleet.inventory(LIST_LASTS_IF_MISSING).await?;
        }
        let missing = || {
            let gap = inventory.gap.as_ref().map(|gap| format!(". {gap}")).unwrap_or_default();
            Fault::new(
                "NotFound",
                format!("no machine has the UUID {}; {}{gap}", uuid.unwrap_or_default(), P::IF_MISSING),
            )
        };
        let id = search(&inventory)?.ok_or_else(missing)?;
        Ok((id, inventory))
    }
}
