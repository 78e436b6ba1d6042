//! The rules of a NodePolicy.

use std::time::Duration;

use fencepost_core::time::HumanDuration;
use fencepost_core::timing::{Profile, Timing, Transport};
use schemars::{Schema, SchemaGenerator, json_schema};

use super::{DURATION, Rule, rule};

const PROFILES: [Profile; 3] = [Profile::Fast, Profile::Balanced, Profile::Cautious];

/// The bounds of `Timing::with` that span two fields, either of which may come from the profile.
pub fn safe_timing(spec: &mut Schema) {
    let probe = Figure { field: "probeInterval", of: |timing| timing.probe_interval };
    let down = Figure { field: "downAfter", of: |timing| timing.down_after };

    let message = format!(
        "downAfter ({}) must be at least 4 times probeInterval ({})",
        down.defaults(),
        probe.defaults()
    );
    between(&down.in_force(), &probe.in_force(), "a >= b + b + b + b", message)
        .at(".timing.downAfter")
        .add_to(spec);

    // A lease that is not set grows with downAfter. The empty text is no duration, so the rule then passes.
    let lease = "(has(self.timing) && has(self.timing.watchdogLease) ? self.timing.watchdogLease : '')";
    let message = format!("must be at least 2s longer than downAfter ({})", down.defaults());
    between(lease, &down.in_force(), "a >= b + duration('2s')", message)
        .at(".timing.watchdogLease")
        .add_to(spec);
}

/// Relates two durations, `a` and `b`. One that is misspelled is left to the rule of its own field.
fn between(a: &str, b: &str, relation: &str, message: String) -> Rule {
    // CEL has no `let`: `all` over one item binds a name.
    let holds = format!("[duration({a})].all(a, [duration({b})].all(b, {relation}))");
    rule(format!("!{a}.matches('{DURATION}') || !{b}.matches('{DURATION}') || {holds}"), message)
}

/// One of a profile's figures, and the field of `timing` that overrides it.
struct Figure {
    field: &'static str,
    of: fn(Timing) -> Duration,
}

impl Figure {
    fn in_profile(&self, profile: Profile) -> HumanDuration {
        HumanDuration((self.of)(Timing::of(profile, Transport::Grpc)))
    }

    /// CEL for the field's text, or else the profile's.
    fn in_force(&self) -> String {
        let default = Profile::default();
        let choices = PROFILES.iter().filter(|profile| **profile != default).map(|profile| {
            format!("has(self.profile) && self.profile == '{profile:?}' ? '{}' : ", self.in_profile(*profile))
        });
        let (field, choices) = (self.field, choices.collect::<String>());
        format!(
            "(has(self.timing) && has(self.timing.{field}) ? self.timing.{field} : {choices}'{}')",
            self.in_profile(default)
        )
    }

    fn defaults(&self) -> String {
        let each = PROFILES.map(|profile| format!("{profile:?} {}", self.in_profile(profile)));
        format!("unless set: {}", each.join(", "))
    }
}

pub fn whole_seconds() -> Rule {
    rule(
        format!(
            "!self.matches('{DURATION}') \
             || timestamp(0) + duration(self) == timestamp(duration(self).getSeconds())"
        ),
        "must be a whole number of seconds",
    )
}

pub fn methods(schema: &mut Schema) {
    rule("size(self) > 0", "must name at least one method").add_to(schema);
    rule("self.all(a, self.exists_one(b, a == b))", "must not repeat a method").add_to(schema);
    let is_last = "!('UnsafeAssumeOff' in self) || self[size(self) - 1] == 'UnsafeAssumeOff'";
    rule(is_last, "UnsafeAssumeOff must come last").add_to(schema);
}

pub fn limit(_: &mut SchemaGenerator) -> Schema {
    let mut schema = json_schema!({"x-kubernetes-int-or-string": true});
    rule(
        "type(self) == int ? self >= 0 && self <= 999999 : self.matches('^([0-9]{1,6}|(100|[0-9]{1,2})%)$')",
        "must be a number of nodes, or a percentage from 0% to 100%",
    )
    .add_to(&mut schema);
    schema
}
