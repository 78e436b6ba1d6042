//! Names and addresses get reused. A machine's identity is its Node's UID and its boot ID.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

// Every report and every tick copies identifiers, so their text is shared.
fn write<S: Serializer>(text: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(text)
}

fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<str>, D::Error> {
    String::deserialize(deserializer).map(Arc::from)
}

macro_rules! identifier {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        pub struct $name(
            #[serde(serialize_with = "write", deserialize_with = "read")]
            #[schemars(with = "String")]
            Arc<str>,
        );

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl<T: Into<String>> From<T> for $name {
            fn from(text: T) -> Self {
                Self(text.into().into())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

identifier! {
    /// The UID of a Node.
    NodeUid
}

identifier! {
    /// The kernel's random name for one boot.
    BootId
}

identifier! {
    /// The UID of a pod.
    PodUid
}

identifier! {
    /// The renewal time in a kubelet's Lease. It comes from the node's clock, so it is only tested for equality.
    LeaseStamp
}
