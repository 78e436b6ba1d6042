//! Reading an object without the bulk that nobody here needs, which is three quarters of a Node.

use std::borrow::Cow;

use kube::Resource;
use kube::api::ObjectMeta;
use serde::de::{DeserializeOwned, Error, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

/// An object that cannot be read does not fail its list.
#[derive(Clone, Debug)]
pub struct Trimmed<K>(pub Result<K, Unreadable>);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Unreadable {
    #[serde(deserialize_with = "fencepost_proto::objects::metadata")]
    pub metadata: ObjectMeta,
    pub spec: Value,
    #[serde(skip)]
    pub error: String,
}

#[derive(Deserialize)]
struct Object {
    metadata: Part,
    status: Option<Part>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Deserialize)]
struct Part {
    #[serde(default, rename = "managedFields", alias = "images")]
    _bulk: IgnoredAny,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl<'de, K: Resource + DeserializeOwned> Deserialize<'de> for Trimmed<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Object { metadata, status, mut rest } = Object::deserialize(deserializer)?;
        rest.insert("metadata".to_owned(), metadata.rest.into());
        rest.extend(status.map(|status| ("status".to_owned(), status.rest.into())));
        let object = Value::from(rest);
        Ok(Self(match K::deserialize(&object) {
            Ok(object) => Ok(object),
            Err(error) => {
                let rest = Unreadable::deserialize(object).map_err(D::Error::custom)?;
                Err(Unreadable { error: error.to_string(), ..rest })
            }
        }))
    }
}

impl<K: Resource<DynamicType = ()>> Resource for Trimmed<K> {
    type DynamicType = ();
    type Scope = K::Scope;

    fn kind(_: &()) -> Cow<'_, str> {
        K::kind(&())
    }

    fn group(_: &()) -> Cow<'_, str> {
        K::group(&())
    }

    fn version(_: &()) -> Cow<'_, str> {
        K::version(&())
    }

    fn plural(_: &()) -> Cow<'_, str> {
        K::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        self.0.as_ref().map_or_else(|unreadable| &unreadable.metadata, K::meta)
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.0.as_mut().map_or_else(|unreadable| &mut unreadable.metadata, K::meta_mut)
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;
    use serde_json::{from_str, from_value, json};

    use super::*;

    #[test]
    fn only_the_bulk_is_left_out_and_a_bad_object_keeps_its_name() {
        let read = |object: &Value| from_str::<Trimmed<Node>>(&object.to_string()).unwrap();
        let kept = json!({
            "metadata": {"name": "n1", "labels": {"images": "a", "managedFields": "b"}},
            "spec": {"unschedulable": true},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        });
        let mut whole = kept.clone();
        (whole["metadata"]["managedFields"], whole["status"]["images"]) = (json!([{}]), json!([{}]));
        assert_eq!(read(&whole).0.unwrap(), from_value::<Node>(kept).unwrap());

        whole["status"]["conditions"][0]["lastHeartbeatTime"] = "never".into();
        assert_eq!(read(&whole).0.unwrap_err().metadata.name.unwrap(), "n1");
    }
}
