//! What a node runs: Corosync, Pacemaker, a `fence_redfish` for each BMC, and the writer as a resource.

use std::time::Duration;

use anyhow::Result;
use fencepost_lab::{Lab, tools};

use super::{LEADERS, WORKERS};
use crate::commands::bench::detection::corosync::{self, NO_PRIORITY, TOKEN_SHARE};
use crate::commands::bench::failover::case::Tuning;

pub const LOG: &str = "pacemaker.log";
const FAST_DOWN_AFTER: Duration = Duration::from_millis(2500);
const COROSYNC_PORT: u16 = 5405;

/// Pacemaker panics by `/proc/sysrq-trigger`, which is read-only on a node, and then by `reboot`. This takes away
/// the rights to call that, and to mount anything again.
const NO_PANIC: &str = "setpriv --bounding-set=-sys_boot,-sys_admin";

const PROPERTIES: [(&str, &str); 4] = [
    // The quickest fence, since nothing waits for a power-on. fencepost's cases leave the node off too.
    ("stonith-action", "off"),
    // Every node sees the load of the whole host, and would slow down for it.
    ("load-threshold", "0%"),
    // These let two nodes elect the leader before the rest have booted. They have no part in a failover.
    ("startup-fencing", "false"),
    ("dc-deadtime", "5s"),
];

/// The leader sleeps for a second each time that it would decide while a write to the CIB is pending, which is twice
/// after a node is lost. With this delay the writes are done first.
const TUNED_DELAY: (&str, &str) = ("transition-delay", "250ms");

/// An OCF resource agent. 7 means that the resource does not run.
const AGENT: &str = r#"#!/bin/sh
runs() { [ -e /run/writer.pid ] && kill -0 "$(cat /run/writer.pid)"; }
case $1 in
  start) runs || { setsid bash /etc/writer >/dev/null 2>&1 & echo $! >/run/writer.pid; } ;;
  stop) while runs; do kill "$(cat /run/writer.pid)"; sleep 0.1; done; rm -f /run/writer.pid ;;
  monitor) runs || exit 7 ;;
  meta-data) echo '<resource-agent name="writer"><version>1.1</version><parameters/><actions/></resource-agent>' ;;
  *) exit 3 ;;
esac"#;

/// `writer` is the script of one copy. Whatever this writes is in the node's own mounts.
pub async fn boot_script(lab: &Lab, tuning: Tuning, writer: &str) -> Result<String> {
    let root = tools::quoted(&tools::pacemaker().await?)?;
    let nodes: Vec<_> = [LEADERS, WORKERS].concat().into_iter().map(String::from).collect();
    let token = (tuning == Tuning::Tuned).then(|| FAST_DOWN_AFTER.mul_f64(TOKEN_SHARE).as_millis());
    let files = [
        ("/etc/corosync/corosync.conf", corosync::configuration(&nodes, COROSYNC_PORT, token)?),
        ("/etc/bmc-ca.crt", lab.bmc(LEADERS[0]).await?.ca_pem),
        // The fence agent would wait for DNS at each start, and the lab has none.
        ("/etc/hosts", format!("127.0.0.1 localhost {}", nodes.join(" "))),
        ("/etc/resolv.conf", "nameserver 127.0.0.1".to_owned()),
        ("/etc/writer", writer.to_owned()),
        ("/etc/cib.xml", cib(lab, &nodes, tuning).await?),
        ("/usr/lib/ocf/resource.d/lab/writer", AGENT.to_owned()),
    ];
    let files =
        files.map(|(path, text)| format!("install -D /dev/fd/0 {path} <<'END'\n{text}\nEND\n")).concat();
    Ok(format!(
        r#"set -e
        # A second start in one boot fails here.
        mkdir /run/usr /run/usr-work /run/etc /run/etc-work /run/packages
        mount --bind {root} /run/packages
        mount -t overlay -o lowerdir=/run/packages/usr:/usr,upperdir=/run/usr,workdir=/run/usr-work overlay /usr
        mount -t overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/etc-work overlay /etc
        {files}
        echo haclient:x:189: >>/etc/group
        echo hacluster:x:189:189::/var/lib/pacemaker:/usr/sbin/nologin >>/etc/passwd
        install -d -o hacluster -g haclient /run/crm /var/lib/pacemaker/cib /var/lib/pacemaker/cores /var/lib/pacemaker/pengine
        chmod 1777 /dev/shm
        [ -e /var/lib/pacemaker/cib/cib.xml ] || install -o hacluster -g haclient -m 600 /etc/cib.xml /var/lib/pacemaker/cib

        export PCMK_logfile=/var/log/{LOG} PCMK_logfacility=none REQUESTS_CA_BUNDLE=/etc/bmc-ca.crt
        {NO_PRIORITY} {NO_PANIC} corosync -f &
        until corosync-cmapctl -g totem.cluster_name; do sleep 0.1; done
        exec {NO_PRIORITY} {NO_PANIC} pacemakerd"#
    ))
}

/// The cluster's configuration. The devices stay on a leader, so that the writer is all that has to move.
async fn cib(lab: &Lab, nodes: &[String], tuning: Tuning) -> Result<String> {
    let location = |resource: &str, node: &str, score: &str| {
        format!(r#"<rsc_location id="{resource}-{node}" rsc="{resource}" node="{node}" score="{score}"/>"#)
    };
    let monitor = |resource: &str| {
        format!(r#"<operations><op id="{resource}-monitor" name="monitor" interval="60s"/></operations>"#)
    };
    let mut resources = format!(
        r#"<primitive id="writer" class="ocf" provider="lab" type="writer">{}{}</primitive>"#,
        attributes("meta_attributes", "writer-meta", &[("resource-stickiness", "100")]),
        monitor("writer"),
    );
    let mut constraints = LEADERS.map(|node| location("writer", node, "-INFINITY")).concat();
    for node in nodes {
        let (bmc, id) = (lab.bmc(node).await?, format!("fence-{node}"));
        let parameters = [
            ("pcmk_host_list", node.as_str()),
            ("ip", &bmc.address.to_string()),
            ("username", &bmc.username),
            ("password", &bmc.password),
            // It saves the agent two requests.
            ("systems_uri", "/redfish/v1/Systems/1"),
        ];
        resources += &format!(
            r#"<primitive id="{id}" class="stonith" type="fence_redfish">{}{}</primitive>"#,
            attributes("instance_attributes", &format!("{id}-parameters"), &parameters),
            monitor(&id),
        );
        constraints += &location(&id, LEADERS[usize::from(node == LEADERS[0])], "100");
    }
    let mut properties = PROPERTIES.to_vec();
    properties.extend((tuning == Tuning::Tuned).then_some(TUNED_DELAY));
    Ok(format!(
        r#"<cib validate-with="pacemaker-3.9" admin_epoch="0" epoch="1" num_updates="0"><configuration>
        <crm_config>{}</crm_config><nodes/><resources>{resources}</resources><constraints>{constraints}</constraints>
        </configuration><status/></cib>"#,
        attributes("cluster_property_set", "cib-bootstrap-options", &properties),
    ))
}

fn attributes(tag: &str, id: &str, pairs: &[(&str, &str)]) -> String {
    let pair =
        |(name, value): &(&str, &str)| format!(r#"<nvpair id="{id}-{name}" name="{name}" value="{value}"/>"#);
    format!(r#"<{tag} id="{id}">{}</{tag}>"#, pairs.iter().map(pair).collect::<String>())
}
