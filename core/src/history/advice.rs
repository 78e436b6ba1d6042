//! What each profile would have done in a history, and which of them it supports.

use std::time::Duration;

use super::{History, Kind, Silence, millis};
use crate::timing::{Profile, Timing, Transport};

/// A week holds the jobs that run once a week, such as backups.
pub const ENOUGH_HISTORY: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// The fastest first.
const PROFILES: [Profile; 3] = [Profile::Fast, Profile::Balanced, Profile::Cautious];

#[derive(Clone, Debug, PartialEq)]
pub struct Advice {
    pub profiles: [ProfileResult; 3],
    /// The near miss that the longest `downAfter` would have fenced.
    pub worst_near_miss: Option<Silence>,
    /// A quarter more than that, or than the longest silence that goes unnoticed. Never less than the fastest profile's.
    pub shortest_safe: Duration,
    /// The fastest profile whose own `downAfter` is safe.
    pub profile: Option<Profile>,
    /// The profile to combine with `shortest_safe`: the slowest that is at least as fast.
    pub base_profile: Profile,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProfileResult {
    pub profile: Profile,
    pub down_after: Duration,
    pub would_have_fenced: usize,
    /// How many of those were near misses.
    pub needlessly: usize,
    /// It would have fenced more, which the history had no room for.
    pub at_least: bool,
}

impl Advice {
    /// A silence shorter than `shortest_seen` is not in the history.
    pub fn of(history: &History, transport: Transport, shortest_seen: Duration) -> Self {
        let profiles = PROFILES.map(|profile| ProfileResult::of(history, profile, transport));
        let near_misses = history.silences.iter().filter(|silence| silence.kind() == Kind::NearMiss);
        let worst = near_misses.filter(|it| !it.fenced_up_to().is_zero()).max_by_key(|it| it.fenced_up_to());
        // A history that was cut down to some nodes cannot tell whose near misses were dropped.
        let dropped = Duration::from_millis(history.dropped.map_or(0, |it| it.near_miss_millis));
        let longest = worst.map(Silence::fenced_up_to).unwrap_or_default().max(dropped).max(shortest_seen);
        let shortest_safe = with_margin(longest).max(profiles[0].down_after);
        // On ConfigMaps, Fast is only Balanced under another name.
        let usable =
            profiles.iter().filter(|it| it.down_after == Timing::of(it.profile, transport).down_after);
        let base = usable.clone().rfind(|it| it.down_after <= shortest_safe);
        Self {
            worst_near_miss: worst.cloned(),
            shortest_safe,
            profile: usable.clone().find(|it| it.down_after >= shortest_safe).map(|it| it.profile),
            base_profile: base.map(|it| it.profile).unwrap_or_default(),
            profiles,
        }
    }
}

impl ProfileResult {
    fn of(history: &History, profile: Profile, transport: Transport) -> Self {
        let timing = Timing::of(profile, transport);
        let down_after = timing.slowed_for_transport().unwrap_or(timing).down_after;
        let fenced = history.silences.iter().filter(|silence| silence.fenced_up_to() >= down_after);
        Self {
            profile,
            down_after,
            would_have_fenced: fenced.clone().count(),
            needlessly: fenced.filter(|silence| silence.kind() == Kind::NearMiss).count(),
            at_least: history.dropped.is_some_and(|dropped| dropped.fenceable_millis >= millis(down_after)),
        }
    }
}

/// Rounded up to half a second, or from ten seconds on to a whole one.
fn with_margin(silence: Duration) -> Duration {
    let longer = millis(silence).saturating_add(millis(silence) / 4);
    let step = if longer < 10_000 { 500 } else { 1_000 };
    Duration::from_millis(longer.div_ceil(step).saturating_mul(step))
}
