//! What to say of a name that does not exist.

pub fn no_such(kind: &str, name: &str, existing: &[String]) -> String {
    // People leave the domain off a node's name, or put one on.
    let distance = |other: &&String| {
        let same_host = other.split('.').next() == name.split('.').next();
        if same_host { 0 } else { strsim::damerau_levenshtein(name, other) }
    };
    let list = format!("`kubectl get {}` lists them", kind.to_lowercase());
    let hint = match existing.iter().filter(|other| *other != name).min_by_key(distance) {
        Some(nearest) if distance(&nearest) <= (name.len() / 3).max(2) => format!("did you mean {nearest}?"),
        Some(nearest) => format!("the nearest is {nearest}, and {list}"),
        None => list,
    };
    format!("the cluster has no {kind} named {name}; {hint}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_name_is_suggested() {
        let nodes = ["db1", "db-2.rack7.example.com", "worker-1", "worker-12"].map(String::from);
        for (typed, hint) in [
            ("wroker-1", "did you mean worker-1?"),
            ("worker12", "did you mean worker-12?"),
            ("db-2", "did you mean db-2.rack7.example.com?"),
            ("database", "the nearest is db1, and `kubectl get node` lists them"),
        ] {
            assert_eq!(
                no_such("Node", typed, &nodes),
                format!("the cluster has no Node named {typed}; {hint}")
            );
        }
        assert!(no_such("NodePolicy", "all", &[]).ends_with("; `kubectl get nodepolicy` lists them"));
    }
}
