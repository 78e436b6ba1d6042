//! Which values a chart knows.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::Result;
use serde_json::Value;

pub struct Schema(Value);

impl Schema {
    pub fn of(chart: &Path) -> Result<Self> {
        match fs::read(chart.join("values.schema.json")) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self(Value::Null)),
            text => Ok(Self(serde_json::from_slice(&text?)?)),
        }
    }

    /// Whether it allows the name in `NAME=VALUE`. The value is for Helm to judge.
    pub fn knows(&self, setting: &str) -> bool {
        let name = setting.split(['=', '[']).next().unwrap_or_default();
        let mut schema = &self.0;
        for key in name.split('.') {
            match schema["properties"].get(key) {
                Some(property) => schema = property,
                None => return schema["additionalProperties"] != false,
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::paths;

    #[test]
    fn a_chart_knows_its_own_values_and_any_key_of_a_free_map() {
        let schema = Schema::of(&paths::chart()).unwrap();
        for known in ["watchdog.device=", "agent.podAnnotations.a=b.c", "imagePullSecrets[0].name=x"] {
            assert!(schema.knows(known), "{known}");
        }
        for unknown in ["watchdog.fromTheFuture=true", "fromTheFuture[0]=x"] {
            assert!(!schema.knows(unknown), "{unknown}");
        }
    }
}
