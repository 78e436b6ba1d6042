//! The rules of a NodeWatchdog. A proof rests on them, so the API server holds every writer to them.

use schemars::Schema;

use super::{Rule, rule};

pub fn generations(spec: &mut Schema) {
    rule("self.generation >= oldSelf.generation", "must not fall").at(".generation").add_to(spec);
    rule("self.generation != oldSelf.generation || self == oldSelf", "must rise with any change of the spec")
        .at(".generation")
        .add_to(spec);
}

/// For the whole object. One with no phase is Disarmed.
pub fn phase_goes_forward() -> Rule {
    let [new, old] = ["self", "oldSelf"].map(|object| {
        format!("(has({object}.status) && has({object}.status.phase) ? {object}.status.phase : 'Disarmed')")
    });
    rule(
        format!(
            "self.spec.generation != oldSelf.spec.generation \
             || {new} == {old} || {old} == 'Offered' || {new} == 'Disarmed'"
        ),
        "goes from Offered to Armed to Disarmed, and never back within one generation",
    )
    .at(".status.phase")
}
