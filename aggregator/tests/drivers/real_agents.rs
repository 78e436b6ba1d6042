//! Debian's own fence agents.

use std::fs;
use std::net::UdpSocket;
use std::process::Stdio;

use anyhow::Result;
use fencepost_aggregator::drivers::Drivers;
use fencepost_lab::tools;
use serde_json::json;
use tokio::process::Command;

use crate::support::bmc::Bmc;
use crate::support::certificates::Identity;
use crate::support::{Device, PASSWORD, USERNAME, fault, goes_off_and_on, yes};

async fn drivers() -> Result<Drivers> {
    Ok(Drivers::with_agents_in(tools::fence_agents().await?))
}

#[tokio::test]
async fn a_real_failure_reads_the_same_each_time_and_shows_no_secret() -> Result<()> {
    let status = tempfile::NamedTempFile::new()?;
    fs::write(&status, "neither")?;
    // Agents log an option that they do not know in full.
    let device =
        Device::agent("fence_dummy", json!({"status_file": status.path()})).secret("pasword", PASSWORD);
    let switch = device.open_in(&drivers().await?)?;
    let message = fault(switch.read().await, "AgentFailed");
    assert!(message.contains("pasword=***") && message.ends_with("plug is not available"), "{message}");
    assert_eq!(fault(switch.read().await, "AgentFailed"), message);
    fault(switch.power_off(&yes).await, "AgentFailed");
    Ok(())
}

#[tokio::test]
async fn fence_redfish_is_switched_with_a_password_that_agents_would_trim() -> Result<()> {
    const AWKWARD: &str = r#""a=b" \c "#;
    let (bmc, drivers) = (Bmc::start_tls(&Identity::self_signed("bmc")).await, drivers().await?);
    bmc.firmware().password = AWKWARD;
    let parameters = json!({"ip": "127.0.0.1", "ipport": bmc.port.to_string(), "ssl_insecure": "1"});
    let device =
        Device::agent("fence_redfish", parameters).secret("username", USERNAME).secret("password", AWKWARD);
    goes_off_and_on(&*device.open_in(&drivers)?).await;
    assert_eq!(bmc.resets(), ["ForceOff", "On"]);

    fault(device.secret("password", "wrong").open_in(&drivers)?.read().await, "AgentFailed");
    Ok(())
}

#[tokio::test]
async fn fence_ipmilan_is_switched() -> Result<()> {
    let (drivers, simulator, folder) = (drivers().await?, tools::ipmi_sim().await?, tempfile::tempdir()?);
    let port = UdpSocket::bind("127.0.0.1:0")?.local_addr()?.port();
    let config = format!(
        r#"
        name "n1"
        set_working_mc 0x20
        startlan 1
          addr 127.0.0.1 {port}
          priv_limit admin
          allowed_auths_admin md5
          guid 0123456789abcdef0123456789abcdef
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
    let mut command = Command::new(simulator);
    command.args(["--config-file=lan.conf", "--command-file=controller", "--state-dir=.", "--nostdio"]);
    let _simulator = command.current_dir(&folder).stdin(Stdio::null()).kill_on_drop(true).spawn()?;

    let parameters = json!({"ip": "127.0.0.1", "ipport": port.to_string(), "lanplus": "1", "cipher": "3", "power_wait": "0"});
    let device =
        Device::agent("fence_ipmilan", parameters).secret("username", USERNAME).secret("password", PASSWORD);
    goes_off_and_on(&*device.open_in(&drivers)?).await;

    fault(device.secret("password", "wrong").open_in(&drivers)?.read().await, "AgentFailed");
    Ok(())
}
