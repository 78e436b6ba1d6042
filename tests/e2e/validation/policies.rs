use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use fencepost_proto::core::timing::{Overrides, Profile, Timing, Transport};
use fencepost_proto::crd::NodePolicy;
use kube::Api;
use serde_json::{Value, json};

use super::{check_table, installed_lab, repair, try_spec};

fn selecting(key: &str, operator: &str, values: &[&str]) -> Value {
    json!({"nodeSelector": {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}})
}

fn good() -> Vec<Value> {
    vec![
        json!({}),
        json!({
            "nodeSelector": {"matchLabels": {"pool": "db"}},
            "priority": 10,
            "mode": "Enforce",
            "profile": "Fast",
            "timing": {"downAfter": "4s"},
            "fencing": {
                "methods": ["Power", "Watchdog"], "afterRelease": "PowerOn", "podSelector": {}, "namespaceSelector": {},
            },
            "budget": {
                "maxUnhealthy": "49%", "maxAtOnce": "5%", "cooldown": "60s", "fencesPerHour": 10, "fencesPerNodePerDay": 3,
            },
            "maintenanceGrace": "30m",
            "recovery": {"healthyFor": "30s"},
        }),
        json!({"priority": -1, "timing": null, "maintenanceGrace": "0", "recovery": {"healthyFor": "0s"}}),
        json!({"timing": {"probeInterval": "500ms", "downAfter": "1m30s", "watchdogTimeout": "0.5m"}}),
        json!({"budget": {"maxUnhealthy": 0, "maxAtOnce": "2"}}),
        json!({"budget": {"maxUnhealthy": "100%", "maxAtOnce": "0%"}}),
        json!({"fencing": {"methods": ["Watchdog", "Power", "UnsafeAssumeOff"]}}),
        json!({"nodeSelector": {"matchLabels": {"node-role.kubernetes.io/control-plane": ""}}}),
        selecting("topology.kubernetes.io/zone", "NotIn", &["a", "b"]),
        selecting("pool", "Exists", &[]),
        json!({"kubevirt": {"heartbeatTimeout": "5m"}, "patroni": {"credentialsSecret": "patroni", "port": 8009}}),
        json!({"patroni": {"tls": {"caSecret": "ca", "clientSecret": "client", "serverName": "${cluster}.${namespace}.svc"}}}),
        json!({"patroni": {"readinessLabels": {"a": "b"}, "timeout": "20m", "podSelector": {}, "namespaces": ["db"]}}),
    ]
}

fn bad() -> Vec<(Value, &'static str)> {
    let mut bad = vec![
        (json!({"mode": "enforce"}), "spec.mode"),
        (json!({"profile": "Quick"}), "spec.profile"),
        (json!({"priority": 3_000_000_000_u32}), "spec.priority"),
        (json!({"timing": {"downAfter": 10}}), "spec.timing.downAfter"),
        (json!({"timing": {"downAfter": "3s"}}), "spec.timing.downAfter"),
        (json!({"timing": {"probeInterval": "5s"}}), "4 times probeInterval"),
        (json!({"timing": {"probeInterval": "99ms"}}), "spec.timing.probeInterval"),
        (json!({"timing": {"watchdogLease": "11s"}}), "spec.timing.watchdogLease"),
        (json!({"timing": {"watchdogTimeout": "2500ms"}}), "whole number of seconds"),
        (json!({"timing": {"watchdogTimeout": "soon"}}), "spec.timing.watchdogTimeout"),
        (json!({"fencing": {"methods": []}}), "spec.fencing.methods"),
        (json!({"fencing": {"methods": ["Manual"]}}), "spec.fencing.methods[0]"),
        (json!({"fencing": {"methods": ["Power", "Power"]}}), "must not repeat"),
        (json!({"fencing": {"methods": ["UnsafeAssumeOff", "Power"]}}), "must come last"),
        (json!({"fencing": {"afterRelease": "Reboot"}}), "spec.fencing.afterRelease"),
        (json!({"fencing": {"podSelector": {"matchLabels": {"a": "b c"}}}}), "podSelector.matchLabels.a"),
        (
            json!({"fencing": {"namespaceSelector": {"matchLabels": {"a b": "c"}}}}),
            r#""a b" is not a label key"#,
        ),
        (json!({"budget": {"cooldown": "-1s"}}), "spec.budget.cooldown"),
        (json!({"budget": {"fencesPerHour": 0}}), "spec.budget.fencesPerHour"),
        (json!({"budget": {"fencesPerHour": 5_000_000_000_u64}}), "spec.budget.fencesPerHour"),
        (json!({"budget": {"fencesPerNodePerDay": -1}}), "spec.budget.fencesPerNodePerDay"),
        (json!({"budget": {"maxAtOnce": "lots"}}), "spec.budget.maxAtOnce"),
        (json!({"maintenanceGrace": "1d"}), "spec.maintenanceGrace"),
        (json!({"recovery": {"healthyFor": "30"}}), "spec.recovery.healthyFor"),
        (json!({"kubevirt": {"heartbeatTimeout": "0s"}}), "spec.kubevirt.heartbeatTimeout"),
        (json!({"patroni": {"timeout": "soon"}}), "spec.patroni.timeout"),
        (json!({"patroni": {"port": 65536}}), "spec.patroni.port"),
        (json!({"patroni": {"namespaces": []}}), "spec.patroni.namespaces"),
        (json!({"patroni": {"namespaces": ["*"]}}), "spec.patroni.namespaces[0]"),
        (json!({"patroni": {"credentialsSecret": "db/patroni"}}), "spec.patroni.credentialsSecret"),
        (json!({"patroni": {"tls": {}}}), "spec.patroni.tls.caSecret"),
        (
            json!({"patroni": {"tls": {"caSecret": "ca", "serverName": "${node}"}}}),
            "spec.patroni.tls.serverName",
        ),
        (json!({"patroni": {"tls": {"caSecret": "ca"}, "insecurePlainHTTP": true}}), "at most one of tls"),
        (json!({"patroni": {"readinessLabels": {"a b": "c"}}}), "spec.patroni.readinessLabels"),
        (selecting("pool", "Equals", &["a"]), "matchExpressions[0].operator"),
        (selecting("pool", "In", &[]), "matchExpressions[0].values"),
        (selecting("pool", "Exists", &["a"]), "matchExpressions[0].values"),
        (selecting("", "Exists", &[]), "matchExpressions[0].key"),
    ];
    for duration in ["", "soon", "10", "-10s", "10 s", "10S", "1e1s", "2h", "10s\n", &"1s".repeat(17)] {
        bad.push((json!({"timing": {"downAfter": duration}}), "spec.timing.downAfter"));
    }
    for limit in
        [json!(-1), json!(1.5), json!(3_000_000_000_u32), json!("101%"), json!("-1"), json!("%"), json!("")]
    {
        bad.push((json!({"budget": {"maxUnhealthy": limit}}), "spec.budget.maxUnhealthy"));
    }
    bad
}

#[tokio::test]
async fn a_bad_policy_is_refused_by_field_and_an_empty_one_gets_the_defaults() -> Result<()> {
    let lab = installed_lab().await?;
    check_table(&lab, "NodePolicy", &good(), &bad()).await?;
    check_table(&lab, "NodePolicy", &repair::good(), &repair::bad()).await?;

    lab.apply("{apiVersion: fencepost.dev/v1alpha1, kind: NodePolicy, metadata: {name: empty}}").await?;
    let stored = Api::<NodePolicy>::all(lab.client()).get("empty").await?;
    assert_eq!(stored.spec, Default::default());
    Ok(())
}

#[tokio::test]
async fn the_api_server_and_core_draw_the_bounds_of_timing_in_the_same_places() -> Result<()> {
    let lab = installed_lab().await?;
    for profile in [Profile::Fast, Profile::Balanced, Profile::Cautious] {
        for overrides in around_the_bounds() {
            let text =
                |duration: Option<Duration>| duration.map(|duration| format!("{}ms", duration.as_millis()));
            let timing = json!({
                "probeInterval": text(overrides.probe_interval),
                "downAfter": text(overrides.down_after),
                "watchdogLease": text(overrides.watchdog_lease),
                "watchdogTimeout": text(overrides.watchdog_timeout),
            });
            let spec = json!({"profile": profile, "timing": timing});
            match (
                Timing::of(profile, Transport::Grpc).with(overrides),
                try_spec(&lab, "NodePolicy", &spec).await?,
            ) {
                (Ok(_), Ok(_)) => {}
                (Err(core), Err(server)) => {
                    let field = core.to_string().split(' ').next().unwrap_or_default().to_owned();
                    ensure!(server.contains(&field), "{spec}: core says {core}, but the server {server}");
                }
                (core, server) => {
                    return Err(anyhow!("{spec}: core says {core:?}, but the server {server:?}"));
                }
            }
        }
    }
    Ok(())
}

/// Each bound of each profile, and the millisecond on its other side.
fn around_the_bounds() -> Vec<Overrides> {
    let unset_or = |millis: &[u64]| {
        let set = millis.iter().map(|&millis| Some(Duration::from_millis(millis)));
        set.chain([None]).collect::<Vec<_>>()
    };
    let mut all = Vec::new();
    for down_after in unset_or(&[999, 1_000, 3_999, 4_000, 7_999, 8_000, 100_000]) {
        let base = Overrides { down_after, ..Overrides::default() };
        let probes = unset_or(&[99, 100, 250, 251, 625, 626, 2_500, 2_501, 15_000, 15_001]);
        all.extend(probes.into_iter().map(|probe_interval| Overrides { probe_interval, ..base }));
        let leases = unset_or(&[2_999, 3_000, 4_499, 4_500, 11_999, 12_000, 61_999, 62_000]);
        all.extend(leases.into_iter().map(|watchdog_lease| Overrides { watchdog_lease, ..base }));
    }
    let timeouts = unset_or(&[0, 1_000, 2_000]).into_iter();
    all.extend(timeouts.map(|watchdog_timeout| Overrides { watchdog_timeout, ..Overrides::default() }));
    all
}

/// These requests ask for no field validation, so the API server would drop what it does not know.
#[tokio::test]
async fn a_mistyped_selector_is_refused_and_never_becomes_an_empty_one() -> Result<()> {
    let lab = installed_lab().await?;
    let (pool, term) = (json!({"pool": "db"}), json!({"key": "pool", "operator": "Exists"}));
    let good = [
        json!({}),
        json!({"matchLabels": pool, "matchExpressions": null}),
        json!({"matchLabels": pool, "matchExpressions": [term]}),
    ];
    let of_selector = "no other fields than matchExpressions, matchLabels";
    let bad = [
        (pool.clone(), of_selector),
        (json!({"matchlabels": pool}), of_selector),
        (json!({"matchLabels": null, "pool": "db"}), of_selector),
        (json!({"matchLabels": pool, "matchExpression": [term]}), of_selector),
        (
            json!({"matchExpressions": [{"key": "pool", "operator": "Exists", "value": "db"}]}),
            "no other fields than key, operator, values",
        ),
    ];
    let redfish = json!({"address": "https://${nodeName}.bmc.test", "credentialsSecret": "bmc"});
    for (kind, spec, place) in [
        ("NodePolicy", json!({"nodeSelector": {}}), "/nodeSelector"),
        ("NodePolicy", json!({"fencing": {"podSelector": {}}}), "/fencing/podSelector"),
        ("NodePolicy", json!({"fencing": {"namespaceSelector": {}}}), "/fencing/namespaceSelector"),
        ("NodePolicy", json!({"patroni": {"podSelector": {}}}), "/patroni/podSelector"),
        ("FenceDevice", json!({"nodeSelector": {}, "redfish": redfish}), "/nodeSelector"),
    ] {
        let spec_with = |selector: &Value| {
            let mut spec = spec.clone();
            *spec.pointer_mut(place).unwrap() = selector.clone();
            spec
        };
        let bad = bad.each_ref().map(|(selector, words)| (spec_with(selector), *words));
        check_table(&lab, kind, &good.each_ref().map(spec_with), &bad).await?;
    }

    let selector = json!({"matchLabels": pool});
    let misnamed = [
        (json!({"nodeselector": selector}), "nodeSelector"),
        (selector.clone(), "nodeSelector"),
        (json!({"fencing": {"podselector": selector}}), "podSelector"),
        (json!({"patroni": {"selector": selector}}), "podSelector"),
    ];
    check_table(&lab, "NodePolicy", &[], &misnamed).await?;
    let mistyped = json!({"nodeselector": selector, "redfish": redfish});
    check_table(&lab, "FenceDevice", &[], &[(mistyped, "nodeSelector")]).await
}
