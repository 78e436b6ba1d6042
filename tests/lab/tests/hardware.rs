//! The lab's faults do what they claim. Every verdict on fencepost rests on that.

use std::fs;
use std::io::ErrorKind;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use fencepost_lab::image::BUSYBOX;
use fencepost_lab::{
    BmcMode, Host, Lab, Loss, Options, Power, Signal, WatchdogMode, Workload, eventually, tools, uptime,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

const SOON: Duration = Duration::from_secs(60);
/// Long enough for something that works to be seen working.
const A_WHILE: Duration = Duration::from_secs(1);
const KUBELET_PORT: u16 = 10250;
const SYSTEM: &str = "/redfish/v1/Systems/1";

async fn bare(nodes: u8) -> Result<Lab> {
    Lab::start(Options { nodes, bare: true, ..Options::default() }).await
}

async fn reaches(lab: &Lab, from: &str, to: &str) -> Result<[bool; 2]> {
    let to: Host = to.parse()?;
    let connects = async |address| matches!(timeout(A_WHILE, lab.connect(from, address)).await, Ok(Ok(_)));
    let (ipv4, ipv6) = ((to.ipv4(), KUBELET_PORT).into(), (to.ipv6(), KUBELET_PORT).into());
    Ok(tokio::join!(connects(ipv4), connects(ipv6)).into())
}

/// Starts a privileged pod that has the node's watchdog and boot ID.
async fn start_shell(lab: &Lab, node: &str) -> Result<()> {
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": node},
        "spec": {
            "nodeName": node,
            "containers": [{
                "name": "shell",
                "image": BUSYBOX,
                "securityContext": {"privileged": true},
                "volumeMounts": [
                    {"name": "watchdog", "mountPath": "/dev/watchdog"},
                    {"name": "boot-id", "mountPath": "/boot_id"},
                ],
            }],
            "volumes": [
                {"name": "watchdog", "hostPath": {"path": "/dev/watchdog"}},
                {"name": "boot-id", "hostPath": {"path": "/proc/sys/kernel/random/boot_id"}},
            ],
        },
    });
    lab.apply(pod).await?;
    eventually("the pod to run", SOON, || shell(lab, node, "true")).await.map(drop)
}

async fn shell(lab: &Lab, node: &str, script: &str) -> Result<String> {
    Ok(lab.kubectl(&["exec", node, "--", "sh", "-c", script]).await?.trim().to_owned())
}

async fn node_info(lab: &Lab, node: &str) -> Result<Value> {
    let info = lab.kubectl(&["get", "node", node, "--output=jsonpath={.status.nodeInfo}"]).await?;
    Ok(serde_json::from_str(&info)?)
}

/// Runs a real fence agent, and returns what it printed.
async fn fence(lab: &Lab, agent: &str, parameters: &str) -> Result<String> {
    let mut command = lab.command_on("bmc", tools::fence_agents().await?.join(agent)).await?;
    let mut agent = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    agent.stdin.take().context("no input")?.write_all(parameters.replace(' ', "\n").as_bytes()).await?;
    Ok(String::from_utf8(timeout(SOON, agent.wait_with_output()).await??.stdout)?.trim().to_owned())
}

/// A GET of a Redfish resource or, with a body, a POST.
async fn redfish(lab: &Lab, node: &str, path: &str, body: Option<Value>) -> Result<Value> {
    let bmc = lab.bmc(node).await?;
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(bmc.ca_pem.as_bytes())?)?;
    let tls = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let stream = lab.connect("bmc", (bmc.address, 443).into()).await?;
    let mut stream = TlsConnector::from(Arc::new(tls)).connect(bmc.address.into(), stream).await?;

    let (method, body) = body.map_or(("GET", String::new()), |body| ("POST", body.to_string()));
    let login = BASE64_STANDARD.encode(format!("{}:{}", bmc.username, bmc.password));
    let head =
        format!("{method} {path} HTTP/1.0\r\nauthorization: Basic {login}\r\ncontent-type: application/json");
    stream.write_all(format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes()).await?;
    let mut answer = String::new();
    timeout(SOON, stream.read_to_string(&mut answer)).await??;
    let (head, body) = answer.split_once("\r\n\r\n").context("the answer has no end")?;
    ensure!(head.starts_with("HTTP/1.0 20"), "{answer}");
    Ok(if body.is_empty() { Value::Null } else { serde_json::from_str(body)? })
}

async fn reset(lab: &Lab, node: &str, kind: &str) -> Result<()> {
    let action = format!("{SYSTEM}/Actions/ComputerSystem.Reset");
    redfish(lab, node, &action, Some(json!({"ResetType": kind}))).await.map(drop)
}

/// What the system reads, and what its chassis reads.
async fn power_states(lab: &Lab, node: &str) -> Result<[Value; 2]> {
    let system = redfish(lab, node, SYSTEM, None).await?;
    let link = system["Links"]["Chassis"][0]["@odata.id"].as_str().context("the system has no chassis")?;
    let chassis = redfish(lab, node, link, None).await?;
    ensure!(chassis["Links"]["ComputerSystems"] == json!([{"@odata.id": SYSTEM}]), "{chassis}");
    Ok([system, chassis].map(|resource| resource["PowerState"].clone()))
}

/// Runs `cargo lab bmc`, and returns whether it took the words.
async fn set_bmc(lab: &Lab, words: &str) -> Result<bool> {
    let mut command = lab.command(env!("CARGO_BIN_EXE_lab"));
    Ok(command.args(["--lab", lab.name(), "bmc"]).args(words.split(' ')).output().await?.status.success())
}

#[tokio::test]
async fn a_bmc_can_read_off_under_a_running_host_and_can_switch_off_late() -> Result<()> {
    let lab = bare(1).await?;
    assert_eq!(power_states(&lab, "n1").await?, ["On", "On"]);

    assert!(set_bmc(&lab, "n1 false-off").await?);
    reset(&lab, "n1", "On").await?;
    assert_eq!(power_states(&lab, "n1").await?, ["Off", "On"]);
    assert_eq!(lab.power("n1").await?, Power { on: true, boots: 1 });
    reset(&lab, "n1", "ForceOff").await?;
    assert_eq!(power_states(&lab, "n1").await?, ["Off", "Off"]);
    reset(&lab, "n1", "On").await?;
    assert_eq!(power_states(&lab, "n1").await?, ["On", "On"]);

    for words in ["n1 lag", "n1 lag soon", "n1 stuck 1s"] {
        assert!(!set_bmc(&lab, words).await?, "{words}");
    }
    assert!(set_bmc(&lab, "n1 lag 1h").await?);
    reset(&lab, "n1", "ForceOff").await?;
    assert_eq!(power_states(&lab, "n1").await?, ["On", "On"]);
    assert_eq!(lab.bmc("n1").await?.pending_power_offs, 1);

    // A change of mode does not cancel a power-off that was accepted.
    lab.set_bmc("n1", BmcMode::Lag { duration: 3 * A_WHILE }).await?;
    reset(&lab, "n1", "ForceOff").await?;
    lab.set_bmc("n1", BmcMode::Ok).await?;
    eventually("the power-off to land", SOON, || async {
        ensure!(lab.bmc("n1").await?.pending_power_offs == 1);
        Ok(())
    })
    .await?;
    assert_eq!(lab.power("n1").await?, Power { on: false, boots: 2 });
    Ok(())
}

#[tokio::test]
async fn network_faults_cut_what_they_name_and_nothing_else() -> Result<()> {
    let lab = bare(3).await?;
    let bmc = (lab.bmc("n2").await?.address, 443).into();
    start_shell(&lab, "n1").await?;
    let n2: Host = "n2".parse()?;
    let ping = format!("ping -c 1 -W 1 {}", n2.ipv4());
    assert_eq!(reaches(&lab, "n1", "n2").await?, [true, true]);

    lab.partition(&["n2", "n3"]).await?;
    assert_eq!(reaches(&lab, "n1", "n2").await?, [false, false]);
    assert_eq!(reaches(&lab, "n3", "n2").await?, [true, true]);
    lab.connect("n1", bmc).await?;
    assert!(timeout(A_WHILE, lab.connect("n2", bmc)).await.is_err());
    lab.heal().await?;

    lab.drop_packets("n1", "n2", Loss::ICMP).await?;
    eventually("TCP to pass", SOON, || async {
        ensure!(reaches(&lab, "n1", "n2").await? == [true, true]);
        Ok(())
    })
    .await?;
    assert!(shell(&lab, "n1", &ping).await.is_err());
    lab.heal().await?;

    lab.drop_packets("all", "n2", Loss::TCP).await?;
    assert_eq!(reaches(&lab, "n1", "n2").await?, [false, false]);
    shell(&lab, "n1", &ping).await?;
    lab.heal().await?;

    lab.stop_kubelet("n2").await?;
    let refusal = lab.connect("n1", (n2.ipv4(), KUBELET_PORT).into()).await.unwrap_err();
    assert_eq!(refusal.downcast::<std::io::Error>()?.kind(), ErrorKind::ConnectionRefused);
    lab.start_kubelet("n2").await?;

    lab.stop_control_plane().await?;
    assert!(lab.client().apiserver_version().await.is_err());
    lab.start_control_plane().await?;
    lab.kubectl(&["get", "pod", "n1"]).await.map(drop)
}

#[tokio::test]
async fn the_disk_shows_a_release_without_a_fence() -> Result<()> {
    let lab = bare(2).await?;
    let fenced = lab.writer("fenced", Workload::StatefulSet, "n1").await?;
    let unfenced = lab.writer("unfenced", Workload::Deployment, "n1").await?;
    lab.kubectl(&["cordon", "n1"]).await?;

    let pod = lab.default_pods().get("fenced-0").await?;
    lab.signal(&pod, Signal::STOP).await?;
    assert!(fenced.still_writing(A_WHILE).await.is_err());
    lab.signal(&pod, Signal::CONT).await?;
    lab.freeze("n1").await?;
    assert!(fenced.still_writing(A_WHILE).await.is_err());
    assert_eq!(reaches(&lab, "n2", "n1").await?, [true, true]);
    lab.thaw("n1").await?;

    lab.partition(&["n1"]).await?;
    lab.kubectl(&["delete", "pod", "--selector=app=unfenced", "--force", "--wait=false"]).await?;
    eventually("an overlap", SOON, || async { unfenced.history()?.overlap().map(drop).context("none") })
        .await?;

    lab.power_off("n1").await?;
    let released = uptime();
    lab.kubectl(&["delete", "pod", "fenced-0", "--force", "--wait=false"]).await?;
    let moved = fenced.moved_from("n1", SOON).await?;
    eprintln!("from forced deletion to the first write: {:.2?}", moved.first - released);
    fenced.still_writing(SOON).await?;
    fenced.history()?.check_no_overlap()
}

#[tokio::test]
async fn real_fence_agents_switch_the_power_and_the_node_closes_no_connection() -> Result<()> {
    let lab = bare(2).await?;
    let (bmc, ipmi) = (lab.bmc("n2").await?, lab.ipmi("n2").await?);
    assert_eq!(node_info(&lab, "n2").await?["systemUUID"], bmc.system_uuid);
    assert_ne!(node_info(&lab, "n1").await?["systemUUID"], bmc.system_uuid);
    let login = format!("ip={} username={} password={}", ipmi.address, ipmi.username, ipmi.password);
    let redfish =
        async |rest: &str| fence(&lab, "fence_redfish", &format!("{login} ssl_insecure=1 {rest}")).await;
    let lanplus = async |rest: &str| {
        fence(&lab, "fence_ipmilan", &format!("{login} lanplus=1 cipher={} {rest}", ipmi.cipher)).await
    };

    redfish("action=off password=wrong").await?;
    lab.set_bmc("n2", BmcMode::Stuck).await?;
    redfish("action=off power_timeout=1").await?;
    lab.set_bmc("n2", BmcMode::Dead).await?;
    assert!(timeout(A_WHILE, lab.connect("n1", (bmc.address, 443).into())).await.is_err());
    lab.set_bmc("n2", BmcMode::Ok).await?;
    let seen = lab.bmc("n2").await?;
    assert_eq!((seen.rejected_logins, seen.resets, lab.power("n2").await?.on), (1, 1, true));

    let mut connection = lab.connect("n1", ("n2".parse::<Host>()?.ipv4(), KUBELET_PORT).into()).await?;
    redfish("action=off").await?;
    assert_eq!(lanplus("action=status").await?, "Status: OFF");
    lanplus("action=on").await?;
    assert_eq!(redfish("action=status").await?, "Status: ON");
    assert!(timeout(A_WHILE, connection.read_u8()).await.is_err(), "the old boot closed its connection");
    lanplus("action=off").await?;
    assert_eq!(lab.power("n2").await?, Power { on: false, boots: 2 });
    Ok(())
}

#[tokio::test]
async fn a_watchdog_resets_a_frozen_node_into_a_new_boot() -> Result<()> {
    let lab = bare(1).await?;
    start_shell(&lab, "n1").await?;
    let first_boot = shell(&lab, "n1", "cat /boot_id").await?;
    assert_eq!(node_info(&lab, "n1").await?["bootID"], first_boot);

    shell(&lab, "n1", "echo V >/dev/watchdog").await?;
    assert!(!lab.watchdog("n1").await?.running);
    lab.set_watchdog("n1", WatchdogMode::Busy).await?;
    assert!(shell(&lab, "n1", "echo V >/dev/watchdog").await.is_err());
    lab.set_watchdog("n1", WatchdogMode::Ok).await?;

    shell(&lab, "n1", "watchdog -T 3 -t 200ms /dev/watchdog").await?;
    eventually("the watchdog to take its timeout", SOON, || async {
        let watchdog = lab.watchdog("n1").await?;
        ensure!(watchdog.running && watchdog.timeout == Duration::from_secs(3), "{watchdog:?}");
        Ok(())
    })
    .await?;
    lab.freeze("n1").await?;
    eventually("a new boot", SOON, || async {
        ensure!(lab.power("n1").await? == Power { on: true, boots: 2 });
        let boot = shell(&lab, "n1", "cat /boot_id").await?;
        ensure!(boot != first_boot && node_info(&lab, "n1").await?["bootID"] == boot);
        Ok(())
    })
    .await?;
    let watchdog = lab.watchdog("n1").await?;
    assert_eq!((watchdog.running, watchdog.fired), (false, 1));

    let disk = lab.disk();
    drop(lab);
    assert!(!fs::exists(disk)?);
    Ok(())
}
