//! What one observer's probes have seen of one target, and which of them it may leave out.

use std::time::Duration;

use crate::ids::NodeUid;
use crate::report::Sighting;
use crate::time::Mono;
use crate::timing::lost_after;

/// After so many rounds with no answer, an agent's port is blocked or closed, and not merely slow.
const SILENT_ROUNDS: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pace {
    /// Between two rounds.
    pub interval: Duration,
    /// Between two HTTP probes, while the target's agent answers each of them and no echo is missed.
    pub http_interval: Duration,
}

impl Pace {
    /// How long a round waits for its echo before it asks by HTTP after all.
    pub fn echo_within(self) -> Duration {
        self.interval / 4
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Probe {
    Icmp,
    Http,
}

#[derive(Debug)]
pub struct History {
    pace: Pace,
    watched_since: Mono,
    last_round: Mono,
    late_until: Mono,
    icmp: Option<Mono>,
    http: Option<Mono>,
    /// The last answer from the agent itself, for which neither the kubelet nor a refusal stands in.
    agent: Option<Mono>,
    http_due: Mono,
    /// Whether it was lost to every probe, and to HTTP, at the last review.
    lost: [bool; 2],
}

impl History {
    pub fn new(pace: Pace, now: Mono) -> Self {
        Self {
            pace,
            watched_since: now,
            last_round: now,
            late_until: now,
            icmp: None,
            http: None,
            agent: None,
            http_due: now,
            lost: [false; 2],
        }
    }

    pub fn pace(&self) -> Pace {
        self.pace
    }

    pub fn last_round(&self) -> Mono {
        self.last_round
    }

    pub fn set_pace(&mut self, pace: Pace, now: Mono) {
        let was_on_time = !self.is_stalled(now);
        if std::mem::replace(&mut self.pace, pace) != pace {
            self.http_due = Mono::default();
        }
        // The gap that a slower interval left is a break in the watch, but the loop was not late.
        if was_on_time && self.is_stalled(now) {
            (self.watched_since, self.last_round) = (now, now);
        }
    }

    pub fn begin_round(&mut self, now: Mono) {
        if self.is_stalled(now) {
            self.watched_since = now;
            self.late_until = now + lost_after(self.pace.interval);
        }
        self.last_round = now;
    }

    pub fn is_http_due(&self) -> bool {
        self.last_round >= self.http_due
    }

    /// Whether this round's echo has come, and stands for its HTTP probe. That probe then counts as answered, since a
    /// question that was never asked is no evidence. Otherwise every round asks, until the agent has answered.
    pub fn skip_http(&mut self) -> bool {
        let skips = !self.is_http_due() && self.icmp >= Some(self.last_round);
        if skips {
            (self.http, self.agent) = (self.http.max(self.icmp), self.agent.max(self.icmp));
        } else {
            self.http_due = Mono::default();
        }
        skips
    }

    pub fn reached(&mut self, by: Probe, now: Mono) {
        match by {
            Probe::Icmp => self.icmp = Some(now),
            Probe::Http => self.http = Some(now),
        }
    }

    pub fn agent_answered(&mut self, now: Mono) {
        self.agent = Some(now);
        // Half a round early, so that a timer's jitter does not decide which round asks.
        self.http_due = self.last_round + self.pace.http_interval.saturating_sub(self.pace.interval / 2);
    }

    /// Whether the target has turned lost or reached since the last review, to every probe or to HTTP.
    pub fn review(&mut self, now: Mono) -> bool {
        let lost = self.lost_at().map(|at| now > at);
        std::mem::replace(&mut self.lost, lost) != lost
    }

    /// When it may next turn lost.
    pub fn next_review(&self, now: Mono) -> Option<Mono> {
        self.lost_at().into_iter().filter(|at| now <= *at).min()
    }

    pub fn is_lost(&self, now: Mono) -> bool {
        self.lost_at().iter().all(|at| now > *at)
    }

    pub fn is_late(&self, now: Mono) -> bool {
        self.is_stalled(now) || now < self.late_until
    }

    pub fn is_agent_silent(&self, now: Mono) -> bool {
        let since = self.agent.unwrap_or_default().max(self.watched_since);
        !self.is_stalled(now) && now.since(since) > self.pace.interval * SILENT_ROUNDS
    }

    pub fn sighting(&self, target: &NodeUid, now: Mono) -> Sighting {
        Sighting {
            target: target.clone(),
            watched_for: now.since(if self.is_stalled(now) { now } else { self.watched_since }),
            icmp: self.icmp.map(|at| now.since(at)),
            http: self.http.map(|at| now.since(at)),
            agent_silent: self.is_agent_silent(now),
            displaced: false,
        }
    }

    /// After a pause, a report may be made before the probe loop has woken to notice it.
    fn is_stalled(&self, now: Mono) -> bool {
        now.since(self.last_round) > lost_after(self.pace.interval)
    }

    fn lost_at(&self) -> [Mono; 2] {
        let lost_after = lost_after(self.pace.interval);
        [self.icmp.max(self.http), self.http].map(|at| at.unwrap_or(self.watched_since) + lost_after)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One round a second for each letter: the target is well (`.`), drops the echo (`e`), or has hung (`h`).
    /// Returns an `H` for each round that asked by HTTP, and how long HTTP has gone unanswered at the end.
    fn asked(http_interval: u64, rounds: &str) -> (String, u64) {
        let at = |second| Mono::from_boot(Duration::from_secs(second));
        let pace = Pace { interval: at(1).uptime(), http_interval: at(http_interval).uptime() };
        let (mut history, mut asked) = (History::new(pace, at(0)), String::new());
        for (now, state) in (0..).map(at).zip(rounds.chars()) {
            history.begin_round(now);
            if state != 'e' {
                history.reached(Probe::Icmp, now);
            }
            let asks = !history.skip_http();
            if asks && state != 'h' {
                history.reached(Probe::Http, now);
                history.agent_answered(now);
            }
            asked.push(if asks { 'H' } else { '.' });
        }
        (asked, history.sighting(&"n1".into(), history.last_round).http.unwrap().as_secs())
    }

    #[test]
    fn an_echo_stands_for_the_http_probe_until_that_is_due() {
        assert_eq!(asked(4, ".........."), ("H...H...H.".into(), 0));
        assert_eq!(asked(0, "....").0, "HHHH");
        assert_eq!(asked(1, "....").0, "HHHH");
    }

    #[test]
    fn a_round_without_an_echo_asks_by_http() {
        assert_eq!(asked(4, "..eee....."), ("H.HHH...H.".into(), 0));
    }

    #[test]
    fn only_probes_that_were_sent_count_as_unanswered() {
        assert_eq!(asked(4, ".hhhhhh"), ("H...HHH".into(), 3));
    }
}
