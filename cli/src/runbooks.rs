//! The manual's runbooks, which the command carries so that they are at hand wherever it is.

pub const PAGE: &str = include_str!("../../docs/runbooks.md");

pub struct Runbook {
    pub alert: &'static str,
    pub text: &'static str,
}

pub fn all() -> impl Iterator<Item = Runbook> {
    PAGE.split("\n### ").skip(1).filter_map(|section| {
        let (alert, text) = section.split_once('\n')?;
        Some(Runbook { alert, text: text.split("\n## ").next()?.trim() })
    })
}

/// By an alert's name, with or without `Fencepost`, or by a reason in one of its tables.
pub fn find(key: &str) -> Option<Runbook> {
    let key = key.to_lowercase();
    let is_named = |it: &Runbook| [key.clone(), format!("fencepost{key}")].contains(&it.alert.to_lowercase());
    let has_reason = |it: &Runbook| {
        let mut first_cells = it.text.lines().filter_map(|line| line.strip_prefix('|')?.split('|').next());
        first_cells.any(|cell| cell.to_lowercase().contains(&format!("`{key}`")))
    };
    all().find(is_named).or_else(|| all().find(has_reason))
}

/// A link becomes its text, and the page of the manual that it leads to.
pub fn without_links(markdown: &str) -> String {
    let (mut plain, mut rest) = (String::new(), markdown);
    while let Some((before, after)) = rest.split_once("](")
        && let Some((before, text)) = before.rsplit_once('[')
        && let Some((target, after)) = after.split_once(')')
    {
        let page = if target.starts_with('#') { "runbooks.md" } else { "" };
        plain += &format!("{before}{text} (docs/{page}{target})");
        rest = after;
    }
    plain + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runbook_is_found_by_its_alert_or_by_a_reason() {
        for (key, alert) in [
            ("FencepostNoLeader", "FencepostNoLeader"),
            ("nodedown", "FencepostNodeDown"),
            ("NoProof", "FencepostFenceBlocked"),
            ("FencesPerNodePerDay", "FencepostFenceBlocked"),
            ("StaysOff", "FencepostIncidentStuck"),
            ("BreakerOpen", "FencepostBreakerOpen"),
        ] {
            assert_eq!(find(key).unwrap().alert, alert);
        }
        assert!(["ObserveMode", "budget", ""].map(find).iter().all(Option::is_none));
    }

    #[test]
    fn each_ends_before_the_next_heading_and_its_links_are_spelled_out() {
        assert!(all().all(|it| !it.text.contains("\n#") && !without_links(it.text).contains("](")));
        assert_eq!(without_links("a [b](c.md#d) e"), "a b (docs/c.md#d) e");
    }
}
