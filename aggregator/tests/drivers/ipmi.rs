//! Debian's `ipmitool`, against OpenIPMI's `ipmi_sim` and pyghmi's `fakebmc`.

use std::fs;
use std::net::UdpSocket;
use std::process::Stdio;

use anyhow::{Result, ensure};
use fencepost_aggregator::drivers::Drivers;
use fencepost_core::device::PowerState;
use fencepost_lab::{eventually, tools};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::support::{Device, PASSWORD, PATIENCE, USERNAME, becomes, fault, goes_off_and_on, no, yes};

const UUID: &str = "4c4c4544-0042-3510-8056-b7c04f565031";
/// As IPMI's standard orders it.
const GUID: &str = "3150564fc0b756801035420044454c4c";

struct Simulator {
    port: u16,
    folder: TempDir,
    _process: Child,
}

impl Simulator {
    /// It has only the cipher suite 3.
    async fn start(guid: &str) -> Result<Self> {
        let (folder, port) = (tempfile::tempdir()?, free_port()?);
        let config = format!(
            r#"
            name "n1"
            set_working_mc 0x20
            startlan 1
              addr 127.0.0.1 {port}
              priv_limit admin
              allowed_auths_admin md5
              guid {guid}
            endlan
            chassis_control "sh chassis"
            user 2 true "{USERNAME}" "{PASSWORD}" admin 10 md5
            "#
        );
        let controller =
            "mc_setbmc 0x20\nmc_add 0x20 0 no-device-sdrs 0x23 9 8 0x80 0x1291 0xf02\nmc_enable 0x20\n";
        let chassis = r#"case $1 in get) echo "power:$(cat power)" ;; set) echo "$3" >power ;; esac"#;
        for (name, text) in
            [("lan.conf", &*config), ("controller", controller), ("chassis", chassis), ("power", "1")]
        {
            fs::write(folder.path().join(name), text)?;
        }
        let mut command = Command::new(tools::ipmi_sim().await?);
        command.args(["--config-file=lan.conf", "--command-file=controller", "--state-dir=.", "--nostdio"]);
        let _process = command.current_dir(&folder).stdin(Stdio::null()).kill_on_drop(true).spawn()?;
        listens(port).await.map(|()| Self { port, folder, _process })
    }

    fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    fn is_on(&self) -> bool {
        fs::read_to_string(self.folder.path().join("power")).unwrap().trim() == "1"
    }
}

fn free_port() -> Result<u16> {
    Ok(UdpSocket::bind("127.0.0.1:0")?.local_addr()?.port())
}

async fn listens(port: u16) -> Result<()> {
    eventually("the BMC to listen", PATIENCE, || async {
        let sockets = fs::read_to_string("/proc/net/udp")? + &fs::read_to_string("/proc/net/udp6")?;
        ensure!(sockets.contains(&format!(":{port:04X} ")), "it does not");
        Ok(())
    })
    .await
}

async fn drivers() -> Result<Drivers> {
    Ok(Drivers::new(tools::fence_agents().await?, []))
}

fn with_login(device: Device) -> Device {
    device.secret("username", USERNAME).secret("password", PASSWORD)
}

fn ipmi(mut spec: Value) -> Device {
    spec["credentialsSecret"] = "bmc".into();
    with_login(Device::new(json!({"ipmi": spec}))).uuid(UUID)
}

#[tokio::test]
async fn a_bmc_with_only_cipher_suite_3_is_switched_and_gives_its_guid() -> Result<()> {
    let (bmc, drivers) = (Simulator::start(GUID).await?, drivers().await?);
    let switch = ipmi(json!({"address": bmc.address()})).open_in(&drivers)?;
    assert_eq!(switch.check().await?.reading.uuid.as_deref(), Some(UUID));
    fault(switch.power_off(&no).await, "Withheld");
    assert!(bmc.is_on());
    goes_off_and_on(&switch).await;
    let only_17 = ipmi(json!({"address": bmc.address(), "cipherSuite": 17})).open_in(&drivers)?;
    fault(only_17.read().await, "NoSession");
    Ok(())
}

#[tokio::test]
async fn a_bmc_with_cipher_suite_17_and_no_guid_is_switched() -> Result<()> {
    let (port, drivers) = (free_port()?, drivers().await?);
    // Its own command would listen on every address.
    let script = "import sys; from pyghmi.cmd.fakebmc import FakeBmc; from pyghmi.ipmi.bmc import Bmc; \
                  bmc = FakeBmc.__new__(FakeBmc); Bmc.__init__(bmc, {sys.argv[2]: sys.argv[3]}, int(sys.argv[1]), address='127.0.0.1'); \
                  bmc.powerstate = 'on'; bmc.listen()";
    let mut command = Command::new(tools::emulators_python().await?);
    command.args(["-c", script, &port.to_string(), USERNAME, PASSWORD]).stdout(Stdio::null());
    let _bmc = command.kill_on_drop(true).spawn()?;
    listens(port).await?;
    let switch =
        ipmi(json!({"address": format!("127.0.0.1:{port}"), "cipherSuite": 17})).open_in(&drivers)?;
    assert_eq!(switch.read().await?.uuid, None);
    goes_off_and_on(&switch).await;
    Ok(())
}

#[tokio::test]
async fn each_refusal_has_its_own_reason_and_a_rejected_login_is_not_repeated() -> Result<()> {
    let (bmc, drivers) = (Simulator::start(GUID).await?, drivers().await?);
    let (device, mut switches) = (ipmi(json!({"address": bmc.address()})), Vec::new());
    for key in ["username", "password"] {
        switches.push(device.clone().secret(key, "wrong ").open_in(&drivers)?);
        let message = fault(switches.last().unwrap().read().await, "LoginRejected");
        assert!(message.contains(&format!("the {key} begins or ends with white space")), "{message}");
    }
    drop(bmc);
    for switch in switches {
        fault(switch.read().await, "LoginRejected");
    }
    let silent = UdpSocket::bind("127.0.0.1:0")?;
    fault(ipmi(json!({"address": silent.local_addr()?})).open_in(&drivers)?.read().await, "Unreachable");
    Ok(())
}

#[tokio::test]
async fn fence_ipmilans_devices_are_switched_by_either_version_with_no_guid() -> Result<()> {
    let (bmc, drivers) = (Simulator::start(GUID).await?, drivers().await?);
    for lanplus in ["1", "0"] {
        let parameters = json!({"ip": "127.0.0.1", "ipport": bmc.port.to_string(), "lanplus": lanplus});
        let switch = with_login(Device::agent("fence_ipmilan", parameters)).open_in(&drivers)?;
        assert_eq!(switch.read().await?.uuid, None);
        goes_off_and_on(&switch).await;
    }
    Ok(())
}

/// The real one blanks a password among its arguments, but only once it has started.
#[tokio::test]
async fn neither_the_password_nor_the_key_is_among_ipmitools_arguments() -> Result<()> {
    let root = tempfile::tempdir()?;
    let (tool, seen) = (root.path().join("bin/ipmitool"), root.path().join("seen"));
    fs::create_dir(root.path().join("bin"))?;
    tools::write_script(
        &tool,
        &format!("echo \"$* / $IPMI_PASSWORD $IPMI_KGKEY\" >{}; echo Chassis Power is on", seen.display()),
    )?;
    let drivers = Drivers::new(root.path().join("sbin"), []);
    let agent = with_login(Device::agent("fence_idrac", json!({"ip": "bmc.test"})))
        .secret("hexadecimal_kg", "6b6579");
    for (device, key) in [(ipmi(json!({"address": "bmc.test"})), ""), (agent, "key")] {
        becomes(&*device.open_in(&drivers)?, PowerState::On).await;
        let seen = fs::read_to_string(&seen)?;
        let (arguments, environment) = seen.split_once(" / ").unwrap();
        assert!(![PASSWORD, "6b6579", "key"].iter().any(|secret| arguments.contains(secret)), "{arguments}");
        assert_eq!(environment, format!("{PASSWORD} {key}\n"));
    }
    Ok(())
}

#[tokio::test]
async fn a_list_of_bmcs_switches_the_one_with_the_nodes_guid() -> Result<()> {
    let other = Simulator::start("0123456789abcdef0123456789abcdef").await?;
    let (own, drivers) = (Simulator::start(GUID).await?, drivers().await?);
    let device = ipmi(json!({"addresses": [other.address(), own.address()]})).pinned(&drivers).await?;
    assert_eq!(device.target.machine, Some(own.address()));
    device.open_in(&drivers)?.power_off(&yes).await?;
    assert!(other.is_on() && !own.is_on());
    Ok(())
}

#[tokio::test]
async fn an_ipmi_agent_that_is_not_to_be_believed_gives_no_sure_off() -> Result<()> {
    let (bmc, drivers) = (Simulator::start(GUID).await?, drivers().await?);
    let parameters = json!({"ip": "127.0.0.1", "ipport": bmc.port.to_string(), "lanplus": "1"});
    let mut device = with_login(Device::agent("fence_ipmilan", parameters));
    device.object.spec.agent.as_mut().unwrap().off_is_stopped = Some(false);
    let switch = device.open_in(&drivers)?;
    switch.power_off(&yes).await?;
    assert!(!bmc.is_on() && !switch.read().await?.is_surely_off());
    fault(switch.power_off(&yes).await, "NotSwitched");
    Ok(())
}
