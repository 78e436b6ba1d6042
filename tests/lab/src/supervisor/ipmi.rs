//! OpenIPMI's `ipmi_sim`, wired to a node's power.

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use tokio::process::Command;

use super::bmc::Bmc;
use crate::paths::LabDir;
use crate::process::CommandExt;
use crate::protocol::{self, Ipmi, Power, Request};
use crate::topology::Node;
use crate::wait::eventually;

const PORT: u16 = 623;
const CIPHER_SUITE: u8 = 3;

/// One management controller, at the usual address, that is a chassis device and nothing else.
const CONTROLLER: &str = "\
    mc_setbmc 0x20\n\
    mc_add 0x20 0 no-device-sdrs 0x23 9 8 0x80 0x1291 0xf02\n\
    mc_enable 0x20\n";

pub async fn start(bmc: &Bmc, simulator: &Path) -> Result<Ipmi> {
    let (dir, node, lab) = (&bmc.machine.dir, bmc.machine.node, &bmc.machine.dir.name);
    let protocol::Bmc { address, username, password, system_uuid, .. } = bmc.describe();
    let guid = system_uuid.replace('-', "");
    let config = format!(
        r#"
        name "{node}"
        set_working_mc 0x20
        startlan 1
          addr {address} {PORT}
          priv_limit admin
          allowed_auths_admin md5
          guid {guid}
        endlan
        chassis_control "/proc/1/exe chassis {lab} {node}"
        user 2 true "{username}" "{password}" admin 10 md5
        "#
    );
    let folder = dir.node(node).join("ipmi");
    fs::create_dir_all(&folder)?;
    fs::write(folder.join("lan.conf"), config)?;
    fs::write(folder.join("controller.emu"), CONTROLLER)?;

    Command::new(simulator)
        .current_dir(&folder)
        .args(["--config-file=lan.conf", "--command-file=controller.emu", "--state-dir=.", "--nostdio"])
        .stdin(Stdio::null())
        .log_to(&dir.node_logs(node).join("ipmi_sim.log"))?
        .spawn()?;
    // As the kernel lists it. Trying to bind the port instead could take it from the simulator.
    let socket = format!("{:08X}:{PORT:04X}", u32::from_ne_bytes(address.octets()));
    eventually("ipmi_sim to listen", Duration::from_secs(30), || async {
        ensure!(fs::read_to_string("/proc/net/udp")?.contains(&socket), "see {node}/ipmi_sim.log");
        Ok(())
    })
    .await?;
    Ok(Ipmi { address, port: PORT, cipher: CIPHER_SUITE, username, password })
}

/// What `ipmi_sim` runs to read or switch the power.
pub async fn chassis_control(lab: &str, node: Node, words: &[String]) -> Result<()> {
    let dir = LabDir::new(lab)?;
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["get", "power"] => {
            let power: Power = protocol::call(&dir, &Request::Power(node)).await?;
            println!("power:{}", u8::from(power.on));
            Ok(())
        }
        ["set", "power", state] => protocol::call(&dir, &Request::Chassis(node, state == "1")).await,
        _ => bail!("this chassis cannot {}", words.join(" ")),
    }
}
