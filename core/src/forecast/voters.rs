//! Whether a quorum would notice the node's death.

use super::Check::{Agents, Probes};
use super::Severity::{Note, Problem, Warning};
use super::{Forecast, Question};
use crate::node::NodeView;
use crate::vote::{Abstention, Vote};

const FOR_KUBERNETES: &str = "until Kubernetes calls it not ready, which takes about 50s";

impl Forecast {
    pub(super) fn check_voters(&mut self, Question { cluster, node, now, .. }: Question<'_>) {
        let poll = cluster.poll(node, now.mono);
        let is_heard = |peer: &&NodeView| peer.liveness.heard_within(node.policy.timing.down_after, now.mono);
        let observers = node.observers.iter().filter_map(|uid| cluster.node(uid)).filter(is_heard);
        let votes: Vec<_> =
            observers.map(|observer| Vote::cast(observer, node, poll.members, now.mono)).collect();
        let abstaining = |why| votes.iter().filter(|vote| **vote == Vote::Abstain(why)).count();
        let (blind, firewalled) = (abstaining(Abstention::Blind), abstaining(Abstention::NeverReached));
        let (needed, at_once) = (poll.smallest_quorum(), votes.len() - blind - firewalled);
        // A stand-in has never reached the node, so it too waits for Kubernetes.
        let stand_ins = || {
            cluster.spare_observers(node).filter(is_heard).take(node.observers.len() - votes.len()).count()
        };

        if !node.facts.has_address {
            let fix = "give its kubelet --node-ip, or fix the cloud controller that sets its addresses";
            self.find(Problem, Probes, "the node has no InternalIP to probe", fix);
        } else if poll.members == 1 {
            self.find(
                Problem,
                Agents,
                "no other node could tell that it had died",
                "add nodes; three are best",
            );
        } else if !node.is_watched() {
            let fix = "run the agent there, or let the other nodes' probes through; or label the node \
                       remediation.medik8s.io/exclude-from-remediation=true";
            self.find(Problem, Probes, "no agent reports from the node, and no probe reaches it", fix);
        } else if at_once >= needed {
            if poll.members == 2 {
                let summary = "with two nodes, a fence waits until Kubernetes also calls the node not ready";
                self.find(Note, Agents, summary, "add a third node, however small");
                self.wait_for_kubernetes(node);
            }
        } else if votes.len() + stand_ins() < needed {
            let summary = "too few other nodes have a working agent to make a quorum";
            self.find(Problem, Agents, summary, "bring back the nodes or the agents that are missing");
        } else {
            let is_only_slow = node.has_agent && at_once + firewalled + stand_ins() >= needed;
            let (severity, summary) = match is_only_slow {
                true => {
                    (Warning, "too few of the node's observers can vote until Kubernetes calls it not ready")
                }
                false => (Problem, "too few of the node's observers can vote"),
            };
            let fix = "`fencepost explain NODE` says why each abstains; most often a firewall lets no probe through";
            self.find(severity, Probes, summary, fix)
                .seen(format!("{at_once} can, and a quorum takes {needed}"));
            self.wait_for_kubernetes(node);
        }
    }

    pub(super) fn wait_for_kubernetes(&mut self, node: &NodeView) {
        if node.is_ready() && !self.waits.iter().any(|wait| wait == FOR_KUBERNETES) {
            self.waits.push(FOR_KUBERNETES.to_owned());
        }
    }
}
