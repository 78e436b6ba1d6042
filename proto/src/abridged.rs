//! Most reports differ from the one before only in their times. On a stream, those are all that is sent of them.

use crate::v1::{Ages, Report, Sighting};

/// In a replica's answer to the call, if it can expand such reports.
pub const HEADER: &str = "fencepost-abridged-reports";
/// Two times that were each rounded down to a millisecond can add up to this much less than their sum.
const ROUNDING_MS: u64 = 2;

/// The last whole report of one stream. Each end keeps its own.
#[derive(Default)]
pub struct LastWhole(Option<Report>);

impl LastWhole {
    /// The report as it is to be sent.
    pub fn abridge(&mut self, report: Report) -> Report {
        let ages = |age: fn(&Sighting) -> Option<u64>| {
            report.sightings.iter().map(|seen| age(seen).map_or(0, |ms| ms.saturating_add(1))).collect()
        };
        let ages = Ages {
            icmp_unanswered_ms: ages(|seen| seen.icmp_unanswered_ms),
            http_unanswered_ms: ages(|seen| seen.http_unanswered_ms),
        };
        let abridged = Report {
            sequence: report.sequence,
            uptime_us: report.uptime_us,
            ages: Some(ages),
            ..Report::default()
        };
        // Whatever the other end would not get back, a field that is added later too, makes it a whole report.
        if self.fill(&abridged).is_some_and(|filled| says_the_same(filled, &report)) {
            return abridged;
        }
        self.0 = Some(report.clone());
        report
    }

    /// The report as it was made. `None` if it is abridged, and does not fit the last whole one.
    pub fn expand(&mut self, report: Report) -> Option<Report> {
        if report.ages.is_some() {
            return self.fill(&report);
        }
        self.0 = Some(report.clone());
        Some(report)
    }

    fn fill(&self, abridged: &Report) -> Option<Report> {
        let (mut report, ages) = (self.0.clone()?, abridged.ages.as_ref()?);
        let (icmp, http) = (&ages.icmp_unanswered_ms, &ages.http_unanswered_ms);
        if [icmp.len(), http.len()] != [report.sightings.len(); 2] {
            return None;
        }
        let passed_ms = abridged.uptime_us.checked_sub(report.uptime_us)? / 1_000;
        for (seen, (icmp, http)) in report.sightings.iter_mut().zip(icmp.iter().zip(http)) {
            seen.watched_for_ms = seen.watched_for_ms.saturating_add(passed_ms);
            (seen.icmp_unanswered_ms, seen.http_unanswered_ms) = (icmp.checked_sub(1), http.checked_sub(1));
        }
        Some(Report { sequence: abridged.sequence, uptime_us: abridged.uptime_us, ..report })
    }
}

/// A watch may seem a little shorter than it was, and never longer.
fn says_the_same(mut filled: Report, report: &Report) -> bool {
    for (filled, seen) in filled.sightings.iter_mut().zip(&report.sightings) {
        if seen.watched_for_ms.checked_sub(filled.watched_for_ms).is_some_and(|short| short <= ROUNDING_MS) {
            filled.watched_for_ms = seen.watched_for_ms;
        }
    }
    filled == *report
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::v1::{Promise, Watchdog};

    fn report(second: u64) -> Report {
        let sighting = |target: u64| Sighting {
            target_uid: format!("{target:036}"),
            watched_for_ms: 1_000 * second,
            icmp_unanswered_ms: (target > 0).then_some(100 * target + second),
            http_unanswered_ms: Some(0),
            displaced: false,
        };
        Report {
            node_name: "n1".into(),
            sequence: second,
            uptime_us: 1_000_000 * second,
            sightings: (0..8).map(sighting).collect(),
            ..Report::default()
        }
    }

    /// The bytes that are sent for `second` after `report(1)`, once it has been seen to arrive as it was made.
    fn sent(second: Report) -> usize {
        let (mut agent, mut replica) = (LastWhole::default(), LastWhole::default());
        replica.expand(agent.abridge(report(1)));
        let sent = agent.abridge(second.clone());
        assert_eq!(replica.expand(sent.clone()), Some(second));
        sent.encoded_len()
    }

    #[test]
    fn an_unchanged_report_is_tiny() {
        assert!(8 * sent(report(2)) < report(2).encoded_len(), "{} bytes", sent(report(2)));
    }

    #[test]
    fn any_change_arrives() {
        let changes: [fn(&mut Report); 8] = [
            |it| it.late = true,
            |it| it.boot_id = "another".into(),
            |it| it.sightings[0].watched_for_ms = 0,
            |it| it.sightings[0].watched_for_ms -= 1,
            |it| it.sightings.swap(0, 1),
            |it| drop(it.sightings.pop()),
            |it| it.promises.push(Promise::default()),
            |it| it.watchdog = Some(Watchdog::default()),
        ];
        for change in changes {
            let mut second = report(2);
            change(&mut second);
            assert!(sent(second) > 300);
        }
    }

    #[test]
    fn an_abridged_report_that_fits_no_whole_one_is_refused() {
        let (mut agent, mut replica) = (LastWhole::default(), LastWhole::default());
        let [_, abridged] = [1, 2].map(|second| agent.abridge(report(second)));
        assert_eq!(replica.expand(abridged.clone()), None);
        for other in [report(3), Report::default()] {
            replica.expand(other);
            assert_eq!(replica.expand(abridged.clone()), None);
        }
    }
}
