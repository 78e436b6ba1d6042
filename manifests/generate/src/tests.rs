mod monitoring;

use fencepost_proto::names;
use serde_json::{Value, json};

use super::*;

struct Rendered(Vec<Value>);

impl Rendered {
    async fn with(values: &[&str]) -> Self {
        Self(serde_saphyr::from_multiple(&render(values).await.unwrap()).unwrap())
    }

    fn of_kind(&self, kind: &str) -> Vec<&Value> {
        self.0.iter().filter(|object| object["kind"] == kind).collect()
    }

    fn container(&self, kind: &str) -> &Value {
        &self.of_kind(kind)[0]["spec"]["template"]["spec"]["containers"][0]
    }
}

#[tokio::test]
async fn the_generated_files_are_fresh() {
    for (file, fresh) in
        [(CRDS, crds().unwrap()), (INSTALL, install().await.unwrap()), (REFERENCE, reference().unwrap())]
    {
        let stored = fs::read_to_string(path(file)).unwrap();
        assert!(stored == fresh, "manifests/{file} is stale: run `cargo manifests`");
    }
}

#[tokio::test]
async fn the_chart_agrees_with_the_code_on_names_ports_and_version() {
    let chart = Rendered::with(&[]).await;
    assert_eq!(chart.0[0]["kind"], "Namespace");
    assert_eq!(chart.0[0]["metadata"]["name"], names::NAMESPACE);
    assert_eq!(chart.of_kind("DaemonSet")[0]["metadata"]["name"], names::AGENT);
    assert_eq!(chart.of_kind("Service")[0]["metadata"]["name"], names::AGGREGATOR);

    let (agent, aggregator) = (chart.container("DaemonSet"), chart.container("Deployment"));
    assert_eq!(agent["ports"][0]["containerPort"], names::AGENT_PORT);
    let port = |name, number| json!({"name": name, "containerPort": number, "protocol": "TCP"});
    let ports = [
        port(names::INTAKE_PORT_NAME, names::INTAKE_PORT),
        port(names::STATUS_PORT_NAME, names::STATUS_PORT),
        port("health", names::HEALTH_PORT),
    ];
    assert_eq!(aggregator["ports"], json!(ports));
    assert_eq!(agent["image"], concat!("fencepost.dev/fencepost:", env!("CARGO_PKG_VERSION")));
}

#[tokio::test]
async fn the_agent_is_privileged_only_for_a_watchdog_that_it_can_use() {
    let device = "watchdog.device=/dev/watchdog1";
    let cases: [(&[&str], bool); 4] = [
        (&[], false),
        (&[device], true),
        (&[device, "transport=configmap"], false),
        (&["watchdog.device=null"], false),
    ];
    for (values, is_used) in cases {
        let chart = Rendered::with(values).await;
        let agent = chart.container("DaemonSet");
        assert_eq!(agent["securityContext"]["privileged"] == true, is_used, "{values:?}");
        assert_eq!(agent["args"][3] == "--watchdog-device=/host/dev/watchdog1", is_used, "{values:?}");
    }
}

#[tokio::test]
async fn the_agent_can_write_only_under_the_admission_policy() {
    for (transport, can_write) in [("transport=grpc", false), ("transport=configmap", true)] {
        let chart = Rendered::with(&[transport]).await;
        let roles = chart.0.iter().filter(|object| object["metadata"]["name"] == names::AGENT);
        let rules = roles.filter_map(|role| role["rules"].as_array()).flatten();
        let mut verbs = rules.flat_map(|rule| rule["verbs"].as_array().unwrap());
        assert_eq!(verbs.any(|verb| !["get", "list", "watch"].contains(&verb.as_str().unwrap())), can_write);
        let bindings = chart.of_kind("ValidatingAdmissionPolicyBinding");
        assert_eq!(
            bindings.iter().any(|binding| binding["metadata"]["name"] == "fencepost-agent-reports"),
            can_write
        );
    }
}

#[tokio::test]
async fn the_aggregator_alone_can_take_another_tag() {
    let chart =
        Rendered::with(&["image.repository=r", "image.tag=2", "aggregator.image.tag=2-fence-agents"]).await;
    assert_eq!(chart.container("DaemonSet")["image"], "r:2");
    assert_eq!(chart.container("Deployment")["image"], "r:2-fence-agents");
}

#[tokio::test]
async fn machine_health_checks_get_their_flag_and_rights_only_when_they_are_on() {
    // `false` is what Helm makes of a bare Off in a values file.
    for (value, rules) in [("Off", 0), ("false", 0), ("null", 0), ("Observe", 2), ("Enforce", 3)] {
        let chart = Rendered::with(&[&format!("machineHealthChecks={value}")]).await;
        let flagged = chart.container("Deployment")["args"].to_string().contains("--machine-health-checks");
        let roles = chart.of_kind("ClusterRole");
        let role = roles.iter().find(|role| role["metadata"]["name"] == "fencepost-machine-health-checks");
        let granted = role.map_or(0, |role| role["rules"].as_array().unwrap().len());
        assert_eq!((flagged, granted), (rules > 0, rules), "{value}");
    }
}

#[tokio::test]
async fn a_bad_value_is_refused_by_name() {
    for (value, name) in [
        ("transport=udp", "transport"),
        ("watchdog.device=watchdog", "device"),
        ("watchdog.devise=/dev/watchdog", "devise"),
        ("machineHealthChecks=true", "machineHealthChecks"),
        ("ports.agent=70000", "agent"),
        ("aggregator.affinity.podAntiAffinity.x=y", "podAntiAffinity"),
    ] {
        let error = render(&[value]).await.unwrap_err().to_string();
        assert!(error.contains(name), "{value}: {error}");
    }
}
