//! Real scrapes, and what Prometheus makes of them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::{Result, ensure};
use fencepost_lab::paths::repository;
use fencepost_lab::prometheus::{dashboard_queries, file, promtool};
use futures::future::try_join_all;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::support::{TestLab, until};

/// Each pod's page.
pub struct Scrape(BTreeMap<String, String>);

impl Scrape {
    /// Scrapes both replicas and the agents on `nodes`, until the figures pass `check`.
    pub async fn when(
        lab: &TestLab,
        nodes: &[String],
        check: impl AsyncFn(&Self) -> Result<()>,
    ) -> Result<Self> {
        until("the metrics to agree", || async {
            let mut pods = lab.pods("aggregator").await?;
            ensure!(pods.len() == 2, "there are {} replicas", pods.len());
            pods.extend(try_join_all(nodes.iter().map(|node| lab.agent(node))).await?);
            let pages = try_join_all(pods.iter().map(|pod| lab.scrape(pod))).await?;
            let scrape = Self(pods.iter().map(ResourceExt::name_any).zip(pages).collect());
            check(&scrape).await.map(|()| scrape)
        })
        .await
    }

    /// Each sample's pod, series and value.
    fn samples(&self) -> impl Iterator<Item = (&str, &str, &str)> {
        self.0.iter().flat_map(|(pod, page)| {
            let samples = page.lines().filter(|line| !line.starts_with('#'));
            samples.filter_map(|line| line.rsplit_once(' ')).map(|(series, value)| (&**pod, series, value))
        })
    }

    /// Over all pods, of the series of `fencepost_NAME` that have these labels, each as `key=value`.
    pub fn sum(&self, name: &str, labels: &[&str]) -> f64 {
        let wanted = |series: &str| {
            let mut parts = series.split(['{', ',', '}']).map(|part| part.replace('"', ""));
            parts.next() == Some(format!("fencepost_{name}"))
                && parts.filter(|part| labels.contains(&part.as_str())).count() == labels.len()
        };
        self.samples().filter(|(_, series, _)| wanted(series)).flat_map(|(.., it)| it.parse::<f64>()).sum()
    }

    pub fn expect(&self, name: &str, labels: &[&str], expected: f64) -> Result<()> {
        let sum = self.sum(name, labels);
        ensure!(sum == expected, "{name} {labels:?} is {sum}, not {expected}");
        Ok(())
    }

    /// With these figures for 20 minutes, these alerts fire, and no others.
    pub async fn check_alerts(&self, expected: &[&str]) -> Result<()> {
        let sample = |alert| json!({"labels": format!("{{alertname=\"Fencepost{alert}\"}}"), "value": 1});
        let firing = r#"group by (alertname) (ALERTS{alertstate="firing"})"#;
        replay(&[self], &[(firing.to_owned(), expected.iter().map(sample).collect())]).await
    }
}

/// Has promtool compare each query's result with its samples, after the scrapes have stood for 20 minutes.
async fn replay(scrapes: &[&Scrape], queries: &[(String, Vec<Value>)]) -> Result<()> {
    let mut input = Vec::new();
    for (number, scrape) in scrapes.iter().enumerate() {
        for (pod, series, value) in scrape.samples() {
            let (name, labels) = series.split_once('{').unwrap_or((series, "}"));
            let series = format!("{name}{{instance=\"{pod}/{number}\",{labels}");
            input.push(json!({"series": series, "values": format!("{value}+0x20")}));
        }
    }
    let check =
        |(query, samples): &(_, _)| json!({"expr": query, "eval_time": "20m", "exp_samples": samples});
    let checks: Vec<_> = queries.iter().map(check).collect();
    let test = json!({"interval": "1m", "input_series": input, "promql_expr_test": checks});
    let tests = json!({"rule_files": [file("alerts.yaml")], "tests": [test]});
    promtool(&["test", "rules", "/dev/stdin"], &tests.to_string()).await.map(drop)
}

/// Between them, the scrapes must have every metric.
pub async fn check_against_their_readers(scrapes: &[&Scrape]) -> Result<()> {
    let pages = || scrapes.iter().flat_map(|scrape| scrape.0.values());
    for page in pages() {
        promtool(&["check", "metrics"], page).await?;
    }
    let has_data = |query| (format!("absent({query})"), Vec::new());
    replay(scrapes, &dashboard_queries()?.into_iter().map(has_data).collect::<Vec<_>>()).await?;

    let all: String = pages().map(String::as_str).collect();
    let (exposed, alerts) = (metric_names(&all), fs::read_to_string(file("alerts.yaml"))?);
    let manual = fs::read_to_string(repository().join("docs/monitoring.md"))?;
    let runbooks = fs::read_to_string(repository().join("docs/runbooks.md"))?;
    for text in [&alerts, &fs::read_to_string(file("dashboard.json"))?, &manual, &runbooks] {
        let unknown = &metric_names(text) - &exposed;
        ensure!(unknown.is_empty(), "no program exposes {unknown:?}");
    }
    let declared = all.lines().filter(|line| line.starts_with("# TYPE ")).flat_map(metric_names);
    let undocumented = &declared.collect::<BTreeSet<_>>() - &metric_names(&manual);
    ensure!(undocumented.is_empty(), "docs/monitoring.md lacks {undocumented:?}");

    // These labels have all of their values from the start.
    let alerts = alerts.replace("=~", "=").replace("!=", "=");
    for label in ["verdict", "mode", "state", "cause"] {
        let start = format!("{label}=\"");
        let lists = alerts.split(&start).skip(1).filter_map(|rest| rest.split('"').next());
        for value in lists.flat_map(|list| list.split('|')) {
            ensure!(all.contains(&format!("{start}{value}\"")), "no series has the {label} {value}");
        }
    }
    Ok(())
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("fencepost_")).collect()
}
