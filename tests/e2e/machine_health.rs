//! MachineHealthChecks, on upstream's CRDs and samples. The test plays the remediator's part.

mod bad_input;
mod life;
mod objects;
mod tables;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::ListParams;

use self::objects::HealthChecks;
use crate::support::{Cluster, TestLab, fixtures, scenario, until};

struct Upstream {
    check_crd: String,
    machine_crd: String,
    remediator_crds: String,
    template: String,
    checks: String,
}

impl Upstream {
    fn read() -> Option<Self> {
        Some(Self {
            check_crd: fixtures(&["crds/openshift-machinehealthcheck.yaml"])?,
            machine_crd: fixtures(&["crds/openshift-machine.yaml"])?,
            remediator_crds: fixtures(&[
                "crds/medik8s-selfnoderemediation.yaml",
                "crds/medik8s-selfnoderemediationtemplate.yaml",
            ])?,
            template: fixtures(&["samples/snr-template.yaml"])?,
            checks: fixtures(&[
                "samples/openshift-mhc-infra.yaml",
                "samples/openshift-mhc-termination.yaml",
            ])?,
        })
    }
}

/// One test, since each change of the chart's value rolls the aggregator.
#[test]
fn openshifts_checks_are_served_from_the_arrival_of_their_crds_to_their_removal() -> Result<()> {
    let Some(upstream) = Upstream::read() else { return Ok(()) };
    scenario(Cluster::ThreeNodes, async |lab| {
        let mhc = HealthChecks(lab);
        bad_input::each_missing_piece_is_named_until_it_arrives(&mhc, &upstream).await?;
        tables::upstreams_cases_get_upstreams_answers(&mhc).await?;
        tables::openshifts_samples_work_unchanged(&mhc, &upstream).await?;
        life::a_remediation_holds_the_lease_until_its_object_is_gone(&mhc).await?;
        life::control_plane_machines_take_turns_across_checks(&mhc).await?;
        life::a_check_and_an_incident_keep_off_each_others_node(&mhc).await?;
        life::what_changed_while_nobody_led_leaves_no_object_behind(&mhc).await?;
        life::observe_withdraws_our_objects_and_writes_nothing_else(&mhc).await?;

        let crds =
            [upstream.check_crd.as_str(), &upstream.machine_crd, &upstream.remediator_crds].join("\n---\n");
        lab.delete(&crds).await?;
        until("the checks' metrics to go with their CRD", || async {
            let metrics = mhc.metrics().await?;
            ensure!(!metrics.contains("namespace="), "{metrics}");
            Ok(())
        })
        .await?;
        clean_up(lab).await
    })
}

async fn clean_up(lab: &TestLab) -> Result<()> {
    lab.reapply(&[]).await?;
    let made_up = ListParams::default().labels(objects::MADE_UP);
    Api::<Node>::all(lab.client()).delete_collection(&Default::default(), &made_up).await?;
    lab.rolled_out().await
}
