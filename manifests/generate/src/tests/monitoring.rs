//! The alerts, the dashboard and the runbooks. `tests/e2e/monitoring.rs` checks them against real scrapes.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use fencepost_lab::paths::repository;
use fencepost_lab::prometheus::{dashboard_queries, file, promtool};
use serde_json::{Value, json};

use super::Rendered;
use crate::{path, render};

const ALERT_TESTS: &str = "alerts.test.yaml";

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

fn yaml(path: impl AsRef<Path>) -> Value {
    serde_saphyr::from_str(&read(path)).unwrap()
}

/// The items of `field` in each item of `list`.
fn nested(list: &Value, field: &str) -> Vec<Value> {
    list.as_array().unwrap().iter().flat_map(|item| item[field].as_array().unwrap().clone()).collect()
}

fn alerts() -> Vec<Value> {
    nested(&yaml(file("alerts.yaml"))["groups"], "rules")
}

#[tokio::test]
async fn every_alert_fires_when_it_should_and_only_then() {
    promtool(&["test", "rules", path(ALERT_TESTS).to_str().unwrap()], "").await.unwrap();
    let checks = nested(&yaml(path(ALERT_TESTS))["tests"], "alert_rule_test");
    for alert in alerts() {
        let own = checks.iter().filter(|check| check["alertname"] == alert["alert"]);
        let expectations: BTreeSet<_> = own.map(|check| check["exp_alerts"].is_array()).collect();
        let name = &alert["alert"];
        assert_eq!(expectations.len(), 2, "{name} needs a test that it fires, and one that it does not");
    }
}

#[test]
fn every_alert_names_its_own_runbook_and_every_runbook_has_an_alert() {
    let runbooks = read(repository().join("docs/runbooks.md"));
    let headings: Vec<_> = runbooks.lines().filter_map(|line| line.strip_prefix("### ")).collect();
    let alerts = alerts();
    let names: Vec<_> = alerts.iter().map(|alert| alert["alert"].as_str().unwrap()).collect();
    assert_eq!(headings, names);
    for (alert, name) in alerts.iter().zip(names) {
        assert!(
            alert["annotations"]["description"].to_string().contains(&format!("`fencepost runbook {name}`"))
        );
    }
}

#[test]
fn the_alerts_name_only_reasons_for_which_an_incident_is_blocked() {
    let core = repository().join("core/src");
    let files = ["incident", "incident/storage", "budget"]
        .into_iter()
        .flat_map(|folder| fs::read_dir(core.join(folder)).unwrap());
    let source: String =
        files.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()).map(read).collect();
    let text = read(file("alerts.yaml")).replace("reason!~", "reason=~");
    let lists = text.split("reason=~\"").skip(1).map(|rest| rest.split('"').next().unwrap());
    let reasons: Vec<_> = lists.flat_map(|list| list.split('|')).collect();
    assert!(reasons.contains(&"NoProof"));
    for reason in reasons {
        assert!(source.contains(&format!("\"{reason}\"")), "no incident is blocked by {reason}");
    }
}

#[tokio::test]
async fn the_dashboards_queries_parse() {
    let queries = dashboard_queries().unwrap();
    assert_eq!(queries.len(), read(file("dashboard.json")).matches("\"expr\"").count());
    let rule = |(number, query)| json!({"record": format!("query{number}"), "expr": query});
    let rules: Vec<_> = queries.iter().enumerate().map(rule).collect();
    let rules = json!({"groups": [{"name": "dashboard", "rules": rules}]});
    promtool(&["check", "rules", "/dev/stdin"], &rules.to_string()).await.unwrap();
}

#[tokio::test]
async fn the_chart_installs_the_same_rules_and_dashboard_only_on_request() {
    let plain = Rendered::with(&[]).await;
    assert!(plain.0.iter().all(|it| it["metadata"]["labels"]["app.kubernetes.io/component"] != "monitoring"));

    let chart = Rendered::with(&["prometheusRule.enabled=true", "dashboard.enabled=true"]).await;
    assert_eq!(chart.of_kind("PrometheusRule")[0]["spec"], yaml(file("alerts.yaml")));
    let maps = chart.of_kind("ConfigMap");
    let map = maps.iter().find(|map| map["metadata"]["labels"]["grafana_dashboard"] == "1").unwrap();
    assert_eq!(map["data"]["fencepost.json"], read(file("dashboard.json")));
}

#[tokio::test]
async fn an_alert_can_be_left_out_and_the_runbooks_can_live_anywhere() {
    let on = "prometheusRule.enabled=true";
    let values = [
        on,
        "prometheusRule.disabled={FencepostNodeDown}",
        "prometheusRule.runbookURL=https://example.com/runbooks",
        "prometheusRule.labels.release=prometheus",
    ];
    let chart = Rendered::with(&values).await;
    let object = chart.of_kind("PrometheusRule")[0];
    let rules = nested(&object["spec"]["groups"], "rules");
    assert_eq!(rules.len(), alerts().len() - 1);
    assert_eq!(rules[0]["annotations"]["runbook_url"], "https://example.com/runbooks#fencepostnodefenced");
    assert_eq!(object["metadata"]["labels"]["release"], "prometheus");

    let earlier_default = render(&[on, "prometheusRule.runbookURL=docs/runbooks.md"]).await.unwrap();
    assert!(!earlier_default.contains("runbook_url"));
    let error = render(&[on, "prometheusRule.runbookURL=wiki/runbooks"]).await.unwrap_err();
    assert!(error.to_string().contains("runbookURL"), "{error}");

    let error = render(&[on, "prometheusRule.disabled={FencepostNode}"]).await.unwrap_err();
    assert!(error.to_string().contains("FencepostNode, but there is no such alert"), "{error}");
}

#[tokio::test]
async fn each_pod_monitor_and_scrape_job_finds_its_pods_and_their_port() {
    let chart = Rendered::with(&["podMonitor.enabled=true"]).await;
    let monitors = chart.of_kind("PodMonitor");
    assert_eq!(monitors.len(), 2);
    let mut config = yaml(file("scrape.yaml"));
    for (monitor, (kind, port)) in monitors.iter().zip([("DaemonSet", "peer"), ("Deployment", "health")]) {
        assert_eq!(monitor["spec"]["selector"], chart.of_kind(kind)[0]["spec"]["selector"]);
        assert_eq!(monitor["spec"]["podMetricsEndpoints"][0]["port"], port);
        assert!(chart.container(kind)["ports"].as_array().unwrap().iter().any(|it| it["name"] == port));

        let component = monitor["spec"]["selector"]["matchLabels"]["app.kubernetes.io/component"].as_str();
        let mut jobs = config["scrape_configs"].as_array_mut().unwrap().iter_mut();
        let job =
            jobs.find(|job| job["relabel_configs"][0]["regex"] == format!("{};{port}", component.unwrap()));
        // Debian builds promtool without it.
        job.unwrap().as_object_mut().unwrap().remove("kubernetes_sd_configs").unwrap();
    }
    promtool(&["check", "config", "/dev/stdin"], &config.to_string()).await.unwrap();

    let chart = Rendered::with(&["podMonitor.enabled=true", "podMonitor.agents=false"]).await;
    let names: Vec<_> = chart.of_kind("PodMonitor").iter().map(|it| &it["metadata"]["name"]).collect();
    assert_eq!(names, ["fencepost-aggregator"]);
}
