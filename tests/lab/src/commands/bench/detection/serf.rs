//! Serf, whose agent offers three sets of timings and no single one of them.

use anyhow::Result;
use fencepost_lab::{Host, Lab, tools};

use super::detector::Detector;
use super::membership::MemberState;

const PORT: u16 = 7946;

/// `profile` is `lan`, the default, or `local`, the fastest.
pub async fn start(lab: &Lab, nodes: &[String], profile: &str) -> Result<Detector> {
    let serf = tools::quoted(&tools::serf().await?)?;
    for node in nodes {
        let address = node.parse::<Host>()?.ipv4();
        let mut script = format!(
            "exec {serf} agent -node={node} -bind={address}:{PORT} -profile={profile} -retry-interval=1s"
        );
        for other in nodes.iter().filter(|other| *other != node) {
            script += &format!(" -retry-join={}:{PORT}", other.parse::<Host>()?.ipv4());
        }
        lab.run_at_boot(node, "serf", &script)?;
    }
    Detector::peer(lab, nodes, ("serf", profile), "serf", PORT, read)
}

fn read(line: &str, _: &[String]) -> Vec<(String, MemberState)> {
    let events =
        [("serf: EventMemberJoin: ", MemberState::In), ("serf: EventMemberFailed: ", MemberState::Out)];
    let about = |(event, state)| Some((line.split_once(event)?.1.split(' ').next()?.to_owned(), state));
    events.into_iter().filter_map(about).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suspicion_is_not_a_verdict() {
        let failed = read("[INFO] serf: EventMemberFailed: n12 198.18.0.22\n", &[]);
        assert_eq!(failed, [("n12".to_owned(), MemberState::Out)]);
        assert_eq!(read("[INFO] memberlist: Suspect n12 has failed, no acks received\n", &[]), []);
    }
}
