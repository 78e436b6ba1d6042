//! The command to copy for a blocked incident.
//!
//! A block's message may quote a device or a webhook. So the message only chooses among commands that are made here.

use fencepost_proto::crd::NodeIncident;

pub fn command(incident: &NodeIncident) -> Option<String> {
    let (blocked, node) = (incident.blocked()?, word(&incident.spec.node_name)?);
    let mentions = |command: &&str| blocked.message.contains(&format!("`{command}"));
    let command = match blocked.reason.as_str() {
        "Paused" if blocked.message.starts_with("everything") => {
            return Some("fencepost resume --all".to_owned());
        }
        "Paused" if blocked.message.starts_with("its policy") => {
            let policy = word(incident.record()?.policy.as_deref()?)?;
            return Some(format!("fencepost resume --policy {policy}"));
        }
        "Paused" => Some("fencepost resume"),
        // Observe mode refuses the commands that it mentions, and a retry's message is someone else's.
        "ObserveMode" | "Retrying" => None,
        _ => ["fencepost confirm", "fencepost fence", "fencepost abort", "kubectl delete node"]
            .into_iter()
            .find(mentions),
    };
    Some(format!("{} {node}", command.unwrap_or("fencepost explain")))
}

/// A name that a shell takes as one plain word.
pub fn word(name: &str) -> Option<&str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-.".contains(c);
    (name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(is_plain)).then_some(name)
}
