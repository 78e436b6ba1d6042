//! The lab's faults do what they claim. Every verdict on fencepost rests on that.

use std::fs;
use std::io::ErrorKind;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fencepost_lab::image::BUSYBOX;
use fencepost_lab::{
    BmcMode, Host, Lab, Loss, Options, PodSignal, Power, WatchdogMode, Workload, eventually, tools, uptime,
};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

const SOON: Duration = Duration::from_secs(60);
/// Long enough for something that works to be seen working.
const A_WHILE: Duration = Duration::from_secs(1);
const KUBELET_PORT: u16 = 10250;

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
    lab.apply(&pod.to_string()).await?;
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
async fn the_disk_convicts_a_release_without_a_fence() -> Result<()> {
    let lab = bare(2).await?;
    let fenced = lab.writer("fenced", Workload::StatefulSet, "n1").await?;
    let unfenced = lab.writer("unfenced", Workload::Deployment, "n1").await?;
    lab.kubectl(&["cordon", "n1"]).await?;

    lab.signal_pod("default", "fenced-0", PodSignal::Stop).await?;
    assert!(fenced.still_writing(A_WHILE).await.is_err());
    lab.signal_pod("default", "fenced-0", PodSignal::Continue).await?;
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
async fn real_fence_agents_switch_the_power_and_the_node_says_no_goodbye() -> Result<()> {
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
