//! Follows each silence from the verdicts, as they are made. A node that is up costs one comparison.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::collections::btree_map::Range;
use std::time::Duration;

use jiff::Timestamp;

use super::{Ending, MAX_GAPS, News, SHORTEST_GAP, Silence, SlowerProbes, between, millis};
use crate::budget::LedgerEntry;
use crate::cluster::Cluster;
use crate::ids::{BootId, NodeUid};
use crate::node::NodeView;
use crate::time::{Mono, Now};
use crate::timing::Timing;
use crate::verdict::{Verdict, unreachable};

/// No `downAfter` is shorter.
const SHORTEST: Duration = Duration::from_secs(1);
/// A silence is stored when it ends. One that lasts is also stored once before, in case every replica restarts.
const LONG: Duration = Duration::from_secs(60);
/// A machine answers probes before its agent or its kubelet can tell whether it has rebooted.
const BOOT_KNOWN_WITHIN: Duration = Duration::from_secs(5 * 60);
/// With this many nodes in doubt the verdicts need the time, so the recorder looks less often.
const MANY: usize = 100;
const PACE_FOR_MANY: Duration = Duration::from_millis(500);
const COUNT_PACES_EVERY: Duration = Duration::from_secs(1);
/// Two for each node of the largest cluster.
const MAX_UNSTORED: usize = 10_000;

/// Under this timing, a shorter silence goes unnoticed.
pub fn shortest_seen(timing: &Timing) -> Duration {
    timing.lost_after().max(SHORTEST)
}

#[derive(Clone, Debug, Default)]
pub struct Recorder {
    open: BTreeMap<NodeUid, OpenSilence>,
    /// Each with the time at which it became known.
    ended: Vec<(Mono, Silence)>,
    blind: Vec<(Mono, (Option<Timestamp>, Timestamp))>,
    /// When this replica last could hear, and since when it has without a break.
    heard_at: Option<Timestamp>,
    hearing_since: Option<Mono>,
    led_until: Option<Timestamp>,
    /// When an open silence last turned [`LONG`].
    turned_long_at: Option<Mono>,
    next_look: Mono,
    /// How many nodes have each [`shortest_seen`], and when they are counted again.
    paces: BTreeMap<Duration, usize>,
    next_count: Mono,
    slower_probes: Option<(Mono, SlowerProbes)>,
}

/// It stays open until the node is known to be back, and in which boot.
#[derive(Clone, Debug)]
struct OpenSilence {
    silence: Silence,
    boot: BootId,
    /// When it was last found lost, and first found to answer after that.
    lost_at: Mono,
    answered_at: Option<Mono>,
}

/// The lengths of the unplanned silences of a policy's lost nodes, and of those that are still Ready. Both are sorted.
#[derive(Default)]
struct Lengths {
    all: Vec<Duration>,
    ready: Vec<Duration>,
}

impl Recorder {
    /// For after each tick. `stalled` is whether the replica itself had stalled before that tick.
    pub fn observe(&mut self, cluster: &Cluster, stalled: bool, now: Now) {
        if now.mono < self.next_look && !stalled {
            return;
        }
        let is_up = |node: &&NodeView| node.judgement.verdict.is_up();
        let hears = !stalled && cluster.is_synced() && cluster.nodes().any(|node| is_up(&node));
        let Some(hearing_since) = self.follow_hearing(hears, now) else { return };
        if now.mono >= self.next_count {
            self.next_count = now.mono + COUNT_PACES_EVERY;
            self.follow_paces(cluster, now);
        }

        let may_be_lost = |node: &&NodeView| !is_up(node) && node.judgement.verdict != Verdict::Unknown;
        let in_doubt: Vec<_> = cluster.nodes().filter(may_be_lost).collect();
        if in_doubt.len() > MANY {
            self.next_look = now.mono + PACE_FOR_MANY;
        }
        let lost = |node| Some((node, lost_for(cluster, node, hearing_since, now.mono)?));
        let lost: Vec<_> = in_doubt.into_iter().filter_map(lost).collect();
        if !lost.is_empty() {
            self.follow(cluster, &lost, now);
        }
        self.close_ended(cluster, now.mono);
    }

    /// Takes in a read of the leader's Lease while another replica holds it, or last did.
    pub fn see_other_leader(&mut self, renewed_at: Timestamp) {
        self.led_until = Some(renewed_at);
    }

    /// All that this replica knows at this moment.
    pub fn news(&self, now: Timestamp) -> News {
        let mut news = self.collect(SHORTEST);
        news.blind.extend(self.hearing_since.is_none().then_some((self.heard_at, now)));
        news
    }

    /// Leaves out what is still changing, so that a write is not outdated at once.
    pub fn news_to_store(&self) -> News {
        self.collect(LONG)
    }

    pub fn has_news_to_store(&self) -> bool {
        !self.ended.is_empty()
            || !self.blind.is_empty()
            || self.turned_long_at.is_some()
            || self.slower_probes.is_some()
    }

    /// What was known before this time has been stored, by this replica or by another.
    pub fn forget(&mut self, before: Mono) {
        self.ended.retain(|(at, _)| before <= *at);
        self.blind.retain(|(at, _)| before <= *at);
        self.turned_long_at.take_if(|at| *at < before);
        self.slower_probes.take_if(|(at, _)| *at < before);
    }

    fn collect(&self, shortest_open: Duration) -> News {
        let open = self.open.values().map(|open| &open.silence);
        let ended = self.ended.iter().map(|(_, silence)| silence);
        News {
            silences: ended.chain(open.clone().filter(|it| it.length() >= shortest_open)).cloned().collect(),
            blind: self.blind.iter().map(|(_, span)| *span).collect(),
            led_until: self.led_until,
            slower_probes: self.slower_probes.map(|(_, it)| it),
            silent: open.map(|silence| silence.node.clone()).collect(),
        }
    }

    fn follow_hearing(&mut self, hears: bool, now: Now) -> Option<Mono> {
        if !hears {
            self.hearing_since = None;
            return None;
        }
        let last = self.heard_at.replace(now.wall);
        if self.hearing_since.is_none() && last.is_none_or(|last| between(last, now.wall) >= SHORTEST_GAP) {
            if self.blind.len() == MAX_GAPS {
                // The two oldest become one, which understates the history rather than overstating it.
                let (_, (from, _)) = self.blind.remove(0);
                self.blind[0].1.0 = from;
            }
            self.blind.push((now.mono, (last, now.wall)));
        }
        Some(*self.hearing_since.get_or_insert(now.mono))
    }

    fn follow(&mut self, cluster: &Cluster, lost: &[(&NodeView, Duration)], now: Now) {
        let incidents = cluster.ledger.open();
        let incident = |node: &NodeView| incidents.get(&node.facts.uid).copied();
        for (node, length) in lost {
            let begin = || OpenSilence::begin(cluster, node, incident(node), *length, now);
            self.open.entry(node.facts.uid.clone()).or_insert_with(begin);
        }
        let lengths = self.lengths(lost);
        for (node, length) in lost {
            let Some(open) = self.open.get_mut(&node.facts.uid) else { continue };
            if open.silence.length() < LONG && LONG <= *length {
                self.turned_long_at = Some(now.mono);
            }
            let is_held =
                lengths.get(&node.policy.name).is_some_and(|it| it.hold_back(cluster, node, *length));
            open.extend(node, incident(node), *length, is_held, now);
        }
    }

    /// The budget's own count would not do: it depends on the `downAfter` that is in force.
    fn lengths<'a>(&self, lost: &[(&'a NodeView, Duration)]) -> BTreeMap<&'a Option<String>, Lengths> {
        let mut by_policy = BTreeMap::<_, Lengths>::new();
        for (node, length) in lost {
            if self.open.get(&node.facts.uid).is_some_and(|open| !open.silence.planned) {
                let lengths = by_policy.entry(&node.policy.name).or_default();
                lengths.all.push(*length);
                lengths.ready.extend(node.is_ready().then_some(*length));
            }
        }
        by_policy.values_mut().flat_map(|it| [&mut it.all, &mut it.ready]).for_each(|it| it.sort());
        by_policy
    }

    /// Notices when some node is probed faster than it was, since the history so far lacks its shorter silences.
    fn follow_paces(&mut self, cluster: &Cluster, now: Now) {
        let mut paces = BTreeMap::<_, usize>::new();
        cluster.nodes().for_each(|node| *paces.entry(shortest_seen(&node.policy.timing)).or_default() += 1);
        let split = |paces: &BTreeMap<Duration, usize>, at: Duration| {
            let sum = |nodes: Range<'_, Duration, usize>| nodes.map(|(_, count)| count).sum::<usize>();
            (sum(paces.range(..at)), sum(paces.range(at..)))
        };
        let has_lost_nodes = |pace: &&Duration| {
            let ((were_finer, were_not), (finer, not)) = (split(&self.paces, **pace), split(&paces, **pace));
            finer > were_finer && not < were_not
        };
        if let Some(pace) = self.paces.keys().rfind(has_lost_nodes) {
            let slower = SlowerProbes { until: now.wall, shortest_seen_millis: millis(*pace) };
            self.slower_probes = Some((now.mono, slower.merge(self.slower_probes.map(|(_, it)| it))));
        }
        self.paces = paces;
    }

    fn close_ended(&mut self, cluster: &Cluster, now: Mono) {
        self.open.retain(|uid, open| {
            let Some(ending) = open.ending(cluster.node(uid), now) else { return true };
            if open.silence.length() >= SHORTEST || open.silence.off {
                self.ended.push((now, Silence { ending, ..open.silence.clone() }));
            }
            false
        });
        if self.ended.len() > MAX_UNSTORED {
            self.ended.sort_by_key(|(_, silence)| Reverse(silence.importance()));
            self.ended.truncate(MAX_UNSTORED / 2);
        }
    }
}

/// How long the node has been silent, if its observers bear that out. A replica that is itself cut off finds every
/// node silent, but then has no votes either.
fn lost_for(cluster: &Cluster, node: &NodeView, hearing_since: Mono, now: Mono) -> Option<Duration> {
    let silence = node.judgement.silence;
    match node.judgement.verdict {
        Verdict::Down => Some(silence),
        // Its kernel still answers, so only its heartbeat shows since when it hangs.
        Verdict::Hung => {
            let heard_at = node.liveness.heartbeat().map(|heartbeat| heartbeat.at).unwrap_or_default();
            Some(now.since(heard_at.max(hearing_since).max(node.liveness.appeared_at())))
        }
        _ => (silence >= node.policy.timing.lost_after() && cluster.poll(node, now).quorum(unreachable))
            .then_some(silence),
    }
}

impl Lengths {
    /// Whether the budget would refuse this node, were `length` its `downAfter`. It counts nodes from half of that.
    fn hold_back(&self, cluster: &Cluster, node: &NodeView, length: Duration) -> bool {
        let (budget, nodes) = (&node.policy.budget, cluster.budget_state(&node.policy.name).census.counted);
        let silent = |lengths: &[Duration]| lengths.len() - lengths.partition_point(|it| *it < length / 2);
        silent(&self.all) > budget.max_unhealthy.of(nodes)
            || (node.is_ready() && silent(&self.ready) > budget.max_at_once.of(nodes))
    }
}

impl OpenSilence {
    fn begin(
        cluster: &Cluster,
        node: &NodeView,
        incident: Option<&LedgerEntry>,
        length: Duration,
        now: Now,
    ) -> Self {
        // A drill, `fencepost fence` or a repair has stopped a node that was up.
        let was_asked_for = incident.is_some_and(|incident| {
            incident.silent_since.is_none() && (incident.fence_started_at.is_some() || incident.repairing)
        });
        let planned = was_asked_for
            || node.maintenance().is_some()
            || node.facts.excluded
            || cluster.paused(node, now.wall).is_some();
        let from = now.wall.checked_sub(length).unwrap_or(now.wall);
        let silence = Silence { node: node.facts.name.clone(), from, planned, ..Silence::default() };
        Self { silence, boot: node.facts.boot.clone(), lost_at: now.mono, answered_at: None }
    }

    fn extend(
        &mut self,
        node: &NodeView,
        incident: Option<&LedgerEntry>,
        length: Duration,
        is_held: bool,
        now: Now,
    ) {
        let (silence, liveness) = (&mut self.silence, &node.liveness);
        (self.lost_at, self.answered_at, silence.until) = (now.mono, None, now.wall);
        silence.millis = silence.millis.max(millis(length));
        silence.off |= !silence.fenced && liveness.found_off_at().is_some();
        silence.fenced |= incident.is_some_and(|incident| incident.proved);

        let timing = Timing { down_after: length, ..node.policy.timing };
        let kubelet_may_run = !node.judgement.verdict.calls_for_fence()
            && (liveness.lease_outlives_silence(&timing, now.mono)
                || liveness.awaits_renewal(&timing, now.mono));
        if is_held {
            // Nodes that fall silent together are not all noticed in the same tick.
            if length <= timing.lost_after().saturating_mul(2) {
                silence.fenceable_millis = 0;
            }
        } else if !kubelet_may_run {
            silence.fenceable_millis = silence.fenceable_millis.max(millis(length));
        }
    }

    fn ending(&mut self, node: Option<&NodeView>, now: Mono) -> Option<Ending> {
        let Some(node) = node else { return Some(Ending::Deleted) };
        let heartbeat = node.liveness.heartbeat().filter(|heartbeat| heartbeat.at > self.lost_at);
        if node.facts.boot != self.boot || heartbeat.is_some_and(|it| it.report.boot != self.boot) {
            return Some(Ending::Rebooted);
        }
        let is_back = heartbeat.is_some() && node.judgement.verdict == Verdict::Healthy;
        self.answered_at = self.answered_at.or(node.liveness.last().filter(|last| *last > self.lost_at));
        let has_not_rebooted = self.answered_at.is_some_and(|at| now.since(at) >= BOOT_KNOWN_WITHIN);
        (is_back || has_not_rebooted).then_some(Ending::CameBack)
    }
}
