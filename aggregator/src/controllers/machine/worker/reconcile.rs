//! Reconciles one check: list, plan, write.

use std::collections::{BTreeMap, BTreeSet};

use fencepost_core::machine::{Notice, Object, Plan, Remedy, Removal, Situation, Target};
use fencepost_core::policy::Mode;
use futures::{StreamExt, stream};

use super::super::events::publish_event;
use super::super::remediations::Listed;
use super::super::spec::Spec;
use super::super::{leases, status, targets};
use super::{Observed, Worker};
use crate::medik8s::{Error, Owner, Remediation, Remediator, Subject, lease};

const MACHINES_AT_ONCE: usize = 8;

impl Worker {
    /// True while there is something to wait for.
    pub(super) async fn reconcile(&mut self, observed: &Observed) -> bool {
        let (check, guard) = (&*observed.check, self.context.guard.clone());
        let Listed { remedy, remediator, error } =
            self.remediations.refresh(observed.spec.as_ref().and_then(|_| check.template())).await;
        let objects = self.remediations.objects();
        let unknown = BTreeMap::new();
        let plan = self.plan(observed, remedy, objects.as_ref().unwrap_or(&unknown), objects.is_some());

        let template = error.as_ref().map(warning);
        let mut notices = Vec::new();
        if let Some(spec) = observed.spec.as_ref().filter(|_| !check.is_paused()) {
            notices.extend(spec.as_ref().err().into_iter().chain(&template).cloned());
            let tally = spec.as_ref().err().map(Err).or(plan.tally.map(Ok));
            if let Some(tally) = tally.filter(|_| self.context.mode == Mode::Enforce)
                && let Err(error) = status::store(&guard, check, tally, template.as_ref()).await
            {
                notices.push(Notice::warning("StatusNotWritten", error.to_string()));
            }
            notices.extend(plan.notices.iter().cloned());
        }
        if let Some(tally) = plan.tally {
            self.series.set(tally.expected, tally.short_circuit().is_some());
        }

        let stored = self.remediations.store_template(&self.key, !plan.make.is_empty()).await;
        notices.extend(stored.as_ref().err().map(warning));
        if let Some(remediator) = &remediator {
            notices.extend(self.remove_all(observed, remediator, &plan.remove).await);
            if let (Some(Ok(spec)), Ok(())) = (&observed.spec, &stored) {
                notices.extend(self.make_all(observed, spec, remediator, &plan.make).await);
            }
        }
        let targets = observed.judged.iter().map(|it| &it.target);
        let nodes = targets.filter_map(|it| Some((it.machine.as_str(), it.node.name()?)));
        if let Some(mut needed) = self.remediations.nodes_with_objects(&nodes.collect()) {
            needed.retain(|_| self.context.mode == Mode::Enforce);
            let errors = self.leases.sync(&guard, &self.remediations.owner, &needed).await;
            notices.extend(errors.iter().map(warning));
        }
        // An object may outlast its remediation, as under a pause. That must not keep fences off the node.
        for node in self.remediations.finished_nodes() {
            guard.replica.index().cluster.remediation_leases.end(node, &self.remediations.owner.holder());
        }
        self.events.report(&guard.replica, check, &notices);

        let all_healthy = plan.tally.is_none_or(|tally| tally.healthy == tally.expected);
        let has_problem = notices.iter().any(|notice| notice.reason != "NoRemediationTemplate");
        !all_healthy || has_problem || remedy == Remedy::Replaced || !self.is_done()
    }

    fn plan<'a>(
        &self,
        observed: &'a Observed,
        remedy: Remedy,
        objects: &'a BTreeMap<String, Object>,
        are_known: bool,
    ) -> Plan<'a> {
        let (paused, max_unhealthy) = match &observed.spec {
            Some(Ok(spec)) => (observed.check.is_paused(), spec.max_unhealthy),
            // With its Machines unknown, a check neither begins a remediation nor ends one.
            Some(Err(_)) => (true, Default::default()),
            None => (false, Default::default()),
        };
        self.context.control_plane.take(&self.key, |control_plane, own| {
            let (mode, judged) = (self.context.mode, &observed.judged[..]);
            let plan =
                Situation { mode, paused, max_unhealthy, remedy, judged, objects, control_plane }.plan();
            if are_known || !judged.iter().any(|judged| judged.target.control_plane) {
                let lasting =
                    own.take().into_iter().flatten().filter(|machine| objects.contains_key(machine));
                *own = Some(lasting.chain(plan.control_plane.iter().cloned()).collect::<BTreeSet<_>>());
            }
            plan
        })
    }

    async fn remove_all(
        &self,
        observed: &Observed,
        remediator: &Remediator,
        all: &[(&str, Removal)],
    ) -> Vec<Notice> {
        let mut failures = Vec::new();
        for (machine, removal) in all {
            let Some(object) = self.remediations.object(machine) else { continue };
            if let Err(error) = remediator.delete(&self.remediations.owner, object).await {
                failures.push(warning(&error));
                continue;
            }
            let why = match removal {
                Removal::Healthy => "its Machine is healthy again",
                Removal::NoTarget => "the check no longer covers its Machine",
                Removal::Observing => "machineHealthChecks is now Observe",
                Removal::Replaced => "the check's remediationTemplate has changed",
            };
            if *removal == Removal::Healthy {
                self.series.count_success();
            }
            let notice = Notice::normal("RemediationRemoved", format!("deleted {object}: {why}"));
            publish_event(&self.context.guard.replica, &observed.check, &notice);
        }
        failures
    }

    async fn make_all(
        &mut self,
        observed: &Observed,
        spec: &Spec,
        remediator: &Remediator,
        all: &[(&Target, &str)],
    ) -> Vec<Notice> {
        let tries: Vec<_> =
            all.iter().map(|(target, _)| self.make(observed, spec, remediator, target)).collect();
        let outcomes: Vec<_> = stream::iter(tries).buffered(MACHINES_AT_ONCE).collect().await;
        let mut failures = Vec::new();
        for ((target, cause), outcome) in all.iter().zip(outcomes) {
            let machine = &target.machine;
            target.node.name().into_iter().for_each(|node| self.leases.mark_attempted(node));
            match outcome {
                Ok(None) => {}
                Ok(Some(made)) => {
                    let notice = Notice::normal(
                        "RemediationCreated",
                        format!("created {made}: Machine {machine} {cause}"),
                    );
                    publish_event(&self.context.guard.replica, &observed.check, &notice);
                    self.remediations.add(made);
                }
                Err(error) => {
                    let message = format!("Machine {machine} {cause}, but is not remediated: {error}");
                    failures.push(Notice::warning(error.reason(), message));
                }
            }
        }
        failures
    }

    /// `None` if the plan is out of date.
    async fn make(
        &self,
        observed: &Observed,
        spec: &Spec,
        remediator: &Remediator,
        target: &Target,
    ) -> Result<Option<Remediation>, Error> {
        let (guard, owner) = (&self.context.guard, &self.remediations.owner);
        let node = target.node.name();
        // Before the last check for an incident, so that if both begin together, one sees the other.
        node.into_iter().for_each(|node| leases::hold(guard, owner, node));
        let confirmed = targets::confirm(&guard.replica, (&observed.check, spec), target).await;
        let action = || "read the check, the Machine and its Node".to_owned();
        let Some(machine) = confirmed.map_err(|source| Error::Api { action: action(), source })? else {
            return Ok(None);
        };
        if let Some(node) = node {
            lease::take(guard, owner, node).await?;
        }
        let subject = Subject::Machine { machine: Owner::of(&*machine), node: node.map(str::to_owned) };
        remediator.make(owner, &subject).await.map(Some)
    }
}

fn warning(error: &Error) -> Notice {
    Notice::warning(error.reason(), error.to_string())
}
