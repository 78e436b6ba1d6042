//! Corosync, with no real-time priority and no watchdog.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use fencepost_lab::{Host, Lab, tools};

use super::detector::Detector;
use super::membership::MemberState;

/// A new membership takes a token timeout and a consensus timeout of 1.2 times that, the least that the
/// manual allows. With this share of `downAfter`, they end a little before fencepost's verdict.
pub const TOKEN_SHARE: f64 = 0.42;

/// Two run on one node, so each gets its own lock file, and sockets in files rather than the abstract ones of
/// the node's network.
const KEEP_APART: &str = "mount -t tmpfs run /run && mount -t tmpfs etc /etc \
                          && mkdir /etc/libqb && touch /etc/libqb/force-filesystem-sockets";
/// Whatever its configuration says, it can neither raise its priority nor lock the host's memory.
pub const NO_PRIORITY: &str =
    "prlimit --rtprio=0 --nice=0 setpriv --bounding-set=-sys_nice,-sys_resource,-ipc_lock";

/// With its own timeouts, or tuned to reach a verdict in the given time.
pub async fn start(lab: &Lab, nodes: &[String], tuned_to: Option<Duration>) -> Result<Detector> {
    let corosync = tools::quoted(&tools::corosync().await?)?;
    let token = tuned_to.map(|time| time.mul_f64(TOKEN_SHARE).as_millis());
    let (name, port, settings) = match token {
        None => ("corosync", 5405, "default".to_owned()),
        Some(token) => ("corosync-tuned", 5415, format!("token {token} ms")),
    };
    let config = lab.logs().join(format!("{name}.conf"));
    fs::write(&config, configuration(nodes, port, token)?)?;
    let script = format!(
        r#"exec unshare --mount sh -c '{KEEP_APART} && exec {NO_PRIORITY} "$0" -f -c "$1"' {corosync} {}"#,
        tools::quoted(&config)?
    );
    nodes.iter().try_for_each(|node| lab.run_at_boot(node, name, &script))?;
    Detector::peer(lab, nodes, ("corosync", &settings), name, port, read)
}

pub fn configuration(nodes: &[String], port: u16, token: Option<u128>) -> Result<String> {
    let timeouts = token.map(|token| format!("token: {token}\ntoken_coefficient: 0")).unwrap_or_default();
    let mut members = String::new();
    for (id, node) in (1..).zip(nodes) {
        let address = node.parse::<Host>()?.ipv4();
        members += &format!("node {{\nname: {node}\nnodeid: {id}\nring0_addr: {address}\n}}\n");
    }
    let sections = [
        ("totem", format!("version: 2\ncluster_name: lab\n{timeouts}\ninterface {{\nmcastport: {port}\n}}")),
        ("nodelist", members),
        ("quorum", "provider: corosync_votequorum".into()),
        ("logging", "to_stderr: yes\nto_syslog: no\nblackbox: off".into()),
        ("system", "sched_rr: no\nmove_to_root_cgroup: no\nstate_dir: /var/lib".into()),
        ("resources", "watchdog_device: off".into()),
    ];
    Ok(sections.map(|(name, body)| format!("{name} {{\n{body}\n}}\n")).concat())
}

/// A partition without quorum fences nobody, so the nodes that it lacks are only Suspect.
fn read(line: &str, nodes: &[String]) -> Vec<(String, MemberState)> {
    let Some((_, ids)) = line.split_once("[QUORUM] Members[").and_then(|(_, rest)| rest.split_once(':'))
    else {
        return Vec::new();
    };
    let members: Vec<usize> = ids.split_whitespace().filter_map(|id| id.parse().ok()).collect();
    let absent = if members.len() > nodes.len() / 2 { MemberState::Out } else { MemberState::Suspect };
    let state = |id| if members.contains(&id) { MemberState::In } else { absent };
    (1..).zip(nodes).map(|(id, node)| (node.clone(), state(id))).collect()
}

#[cfg(test)]
mod tests {
    use super::MemberState::{In, Out, Suspect};
    use super::*;

    #[test]
    fn only_a_membership_with_quorum_puts_a_node_out() {
        let nodes = ["n1", "n2", "n3", "n4"].map(String::from);
        let states = |line| read(line, &nodes).into_iter().map(|(_, it)| it).collect::<Vec<_>>();
        assert_eq!(states("notice  [QUORUM] Members[3]: 1 3 4\n"), [In, Out, In, In]);
        assert_eq!(states("notice  [QUORUM] Members[2]: 1 3\n"), [In, Suspect, In, Suspect]);
        assert_eq!(states("notice  [QUORUM] Sync members[3]: 1 3 4\n"), []);
    }
}
