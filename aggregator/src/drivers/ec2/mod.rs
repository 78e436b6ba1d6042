//! Power through Amazon EC2. A machine's ID is `REGION/INSTANCE`.

mod client;
mod role;

use std::sync::Arc;

use aws_credential_types::Credentials;
use fencepost_core::device::{PowerState, Reading};
use fencepost_proto::crd::{Ec2Spec, FenceDeviceSpec};

use self::client::{Client, Environment, WOULD_SUCCEED, parse};
use super::fleet::{Inventory, Listed, Platform};
use super::xml::Element;
use super::{Allowed, Fault, Power, Secrets, Target};

const MOST_PAGES: usize = 50;
const TERMINATED: &str = "terminated";

pub struct Ec2(Client);

#[derive(PartialEq, Eq)]
pub struct Account {
    region: String,
    /// Without one, the pod's role.
    key: Option<Credentials>,
}

#[async_trait::async_trait]
impl Platform for Ec2 {
    type Spec = Ec2Spec;
    type Account = Account;
    type Shared = Arc<Environment>;

    const IF_MISSING: &'static str = "the Node needs a providerID that reads aws:///ZONE/INSTANCE";

    fn spec(device: &FenceDeviceSpec) -> Option<&Ec2Spec> {
        device.ec2.as_ref()
    }

    fn account(spec: &Ec2Spec, target: &Target, secrets: &Secrets) -> Result<Account, Fault> {
        let zone = target.provider_id.as_ref().and_then(|id| id.strip_prefix("aws://")?.rsplit('/').nth(1));
        let pinned = target.machine.as_ref().and_then(|id| id.split('/').next());
        let region = pinned.or(spec.region.as_deref()).or(zone).and_then(region_of);
        let region = region.ok_or_else(|| {
            Fault::new("NoInstanceID", format!("{}, or the device ec2.region", Self::IF_MISSING))
        })?;
        let key = spec.credentials_secret.as_ref().map(|name| {
            let secret = secrets.open("ec2.credentialsSecret", name)?;
            let token = secret.optional("sessionToken")?.map(str::to_owned);
            Ok(Credentials::new(secret.get("username")?, secret.get("password")?, token, None, "Secret"))
        });
        Ok(Account { region: region.to_owned(), key: key.transpose()? })
    }

    fn new(Account { region, key }: &Account, environment: &Arc<Environment>) -> Result<Self, Fault> {
        Client::new(region.clone(), key.clone(), environment.clone()).map(Self)
    }

    fn named(&self, target: &Target) -> Option<String> {
        target.instance_id.as_ref().filter(|id| id.starts_with("i-")).map(|id| self.id(id))
    }

    /// Only those that run. A full description is ten times as long.
    async fn list(&self) -> Result<Inventory, Fault> {
        let (mut running, mut token) = (Vec::new(), None::<String>);
        for _ in 0..MOST_PAGES {
            let next = token.as_deref().map(|token| ("NextToken", token));
            let parameters = Vec::from_iter([("MaxResults", "1000")].into_iter().chain(next));
            let reply = self.0.call("DescribeInstanceStatus", &parameters, None).await?;
            let page = parse(&reply)?;
            let instances = page.root().all("instanceStatusSet").flat_map(|set| set.children());
            running.extend(instances.filter_map(|instance| {
                let is_on = instance.text_at(&["instanceState", "name"]) == Some("running");
                Some(Listed { id: self.id(instance.text_at(&["instanceId"])?), uuid: None, is_on })
            }));
            token = page.root().text_at(&["nextToken"]).map(str::to_owned);
            if token.is_none() {
                break;
            }
        }
        Ok(Inventory::new(running, None))
    }

    async fn read(&self, id: &str) -> Result<Reading, Fault> {
        let state = match self.state(id).await?.as_str() {
            "running" => PowerState::On,
            "stopped" | TERMINATED => PowerState::Off,
            _ => PowerState::Changing,
        };
        Ok(Reading { state, uuid: None, uncertainty: None })
    }

    async fn check_rights(&self, id: &str) -> Result<(), Fault> {
        self.state(id).await?;
        for action in ["StopInstances", "StartInstances"] {
            match self.0.call(action, &[("InstanceId.1", instance(id)), ("DryRun", "true")], None).await {
                Err(fault) if fault.reason != WOULD_SUCCEED => return Err(fault),
                _ => {}
            }
        }
        Ok(())
    }

    async fn set(&self, id: &str, power: Power, allowed: Allowed<'_>) -> Result<(), Fault> {
        let state = self.state(id).await.map_err(|fault| fault.ambiguous_if(false))?;
        let (target, is_ending) =
            (("InstanceId.1", instance(id)), state == TERMINATED || state == "shutting-down");
        match power {
            Power::Off if is_ending => Ok(()),
            Power::On if is_ending => {
                Err(Fault::new("Destroyed", format!("{id} is terminated, and cannot be started")))
            }
            Power::Off => {
                let parameters = [target, ("Force", "true"), ("SkipOsShutdown", "true")];
                self.0.call("StopInstances", &parameters, Some(allowed)).await.map(drop)
            }
            Power::On => self.0.call("StartInstances", &[target], Some(allowed)).await.map(drop),
        }
    }

    async fn is_destroyed(&self, id: &str) -> Result<bool, Fault> {
        Ok(self.state(id).await? == TERMINATED)
    }
}

impl Ec2 {
    fn id(&self, instance: &str) -> String {
        format!("{}/{instance}", self.0.region)
    }

    /// Fails for an instance that is, or may be, hibernated. No call discards that memory short of terminating it.
    async fn state(&self, id: &str) -> Result<String, Fault> {
        let reply = self.0.call("DescribeInstances", &[("InstanceId.1", instance(id))], None).await?;
        let document = parse(&reply)?;
        let mut instances = document.root().all("instancesSet").flat_map(|set| set.children());
        let found = instances.find(|it| it.text_at(&["instanceId"]) == Some(instance(id)));
        let found = found.ok_or_else(|| {
            Fault::new(
                "NotFound",
                format!("EC2 does not show {id}, which is no proof; check the region and the account"),
            )
        })?;
        let state = found.text_at(&["instanceState", "name"]).ok_or_else(|| reply.unreadable("AWS"))?;
        // An interrupted Spot instance and a guest that hibernates by itself do not say so.
        let may_be_hibernated = match found.text_at(&["stateReason", "code"]) {
            Some("Client.UserInitiatedHibernate") => true,
            Some("Client.UserInitiatedShutdown") => false,
            _ => found.text_at(&["hibernationOptions", "configured"]) == Some("true"),
        };
        if may_be_hibernated && matches!(state, "stopping" | "stopped") {
            let fix = "start it, or terminate it";
            return Err(Fault::new(
                "Suspended",
                format!("{id} may be hibernated, and would then resume the same boot; {fix}"),
            ));
        }
        Ok(state.to_owned())
    }
}

fn instance(id: &str) -> &str {
    id.rsplit('/').next().unwrap_or(id)
}

/// Of a zone such as `eu-west-1a` or `us-west-2-lax-1a`, or a region. A kubelet chooses it, and it goes into a host name.
fn region_of(zone: &str) -> Option<&str> {
    let name = zone.trim_start_matches(|c: char| c.is_ascii_lowercase() || c == '-');
    let rest = name.trim_start_matches(|c: char| c.is_ascii_digit());
    let region = &zone[..zone.len() - rest.len()];
    (rest.len() < name.len() && region.matches('-').count() >= 2).then_some(region)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zone_gives_its_region_and_nothing_else() {
        for (zone, region) in [
            ("eu-west-1a", Some("eu-west-1")),
            ("eu-west-1", Some("eu-west-1")),
            ("us-gov-east-1b", Some("us-gov-east-1")),
            ("us-west-2-lax-1a", Some("us-west-2")),
            ("eu-west-1.example.com", Some("eu-west-1")),
            ("example.com/eu-west-1", None),
            ("s3", None),
            ("", None),
        ] {
            assert_eq!(region_of(zone), region, "{zone}");
        }
    }
}
