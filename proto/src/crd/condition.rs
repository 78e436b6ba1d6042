//! Status conditions, kept the way `kubectl wait` expects them.

use jiff::Timestamp;
pub use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

/// On a NodeIncident: it cannot go on.
pub const BLOCKED: &str = "Blocked";
/// On a NodeIncident, from when the node's pods have been released.
pub const RELEASED: &str = "Released";
/// On a NodeIncident, from when nothing is left to do or undo.
pub const CLOSED: &str = "Closed";
/// On a NodePolicy or a FenceDevice: it works as written. GitOps tools look for this name.
pub const READY: &str = "Ready";
/// On a FenceDevice: the last check of each of its nodes was good.
pub const VERIFIED: &str = "Verified";
/// On a NodePolicy: it is understood and in force.
pub const ACCEPTED: &str = "Accepted";
/// On a NodePolicy: another policy governs some of the nodes that it selects.
pub const OVERRIDDEN: &str = "Overridden";
/// On a NodePolicy with Template steps: their kinds are served, and the templates can be read.
pub const TEMPLATES_USABLE: &str = "TemplatesUsable";

/// What a condition is to say.
#[derive(Clone, Copy)]
pub struct Finding<'a> {
    pub type_: &'a str,
    pub holds: bool,
    pub reason: &'a str,
    pub message: &'a str,
    pub generation: Option<i64>,
}

/// Sets a condition. Its transition time moves only when its status does.
pub fn set_condition(conditions: &mut Vec<Condition>, finding: Finding<'_>, now: Timestamp) {
    let mut new = Condition {
        type_: finding.type_.to_owned(),
        status: if finding.holds { "True" } else { "False" }.to_owned(),
        reason: finding.reason.to_owned(),
        message: finding.message.to_owned(),
        observed_generation: finding.generation,
        // The API keeps whole seconds, and a value that differs from the stored one would be written again.
        last_transition_time: Time(Timestamp::from_second(now.as_second()).unwrap_or(now)),
    };
    match conditions.iter_mut().find(|old| old.type_ == new.type_) {
        Some(old) => {
            if old.status == new.status {
                new.last_transition_time = old.last_transition_time.clone();
            }
            *old = new;
        }
        None => conditions.push(new),
    }
}

/// The condition of this type, if it is True.
pub fn true_condition<'a>(conditions: &'a [Condition], type_: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == type_ && condition.status == "True")
}
