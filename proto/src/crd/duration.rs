//! Durations, spelled as in Kubernetes.

use std::time::Duration;

pub fn parse_duration(text: &str) -> Option<Duration> {
    let duration = text.parse::<kube::core::Duration>().ok()?;
    (!duration.is_negative() && !text.is_empty()).then(|| duration.into())
}

/// An optional field. The error names it.
pub fn read_duration(field: &str, text: &Option<String>) -> Result<Option<Duration>, String> {
    let problem = || format!("{field} must be a duration such as 500ms, 90s or 1m30s");
    text.as_deref().map(|text| parse_duration(text).ok_or_else(problem)).transpose()
}
