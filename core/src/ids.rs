//! Names and addresses get reused. A machine's identity is its Node's UID and its boot ID.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Every report and every tick copies identifiers and searches by them. So their text is shared, and its first
/// bytes are kept beside it: they settle most comparisons, in the text's own order, without following the pointer.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Text {
    head: u64,
    whole: Arc<str>,
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        let head = std::array::from_fn(|place| text.as_bytes().get(place).copied().unwrap_or_default());
        Self { head: u64::from_be_bytes(head), whole: text.into() }
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.whole.fmt(f)
    }
}

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.whole)
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::from)
    }
}

macro_rules! identifier {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        pub struct $name(#[schemars(with = "String")] Text);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0.whole
            }
        }

        impl<T: Into<String>> From<T> for $name {
            fn from(text: T) -> Self {
                Self(text.into().into())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.as_str())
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        /// Replicas of different releases must sort nodes in the same order.
        #[test]
        fn identifiers_sort_as_their_text_does(a in "a{0,8}[a\\x00é]{0,3}", b in "a{0,8}[a\\x00é]{0,3}") {
            prop_assert_eq!(NodeUid::from(&a).cmp(&NodeUid::from(&b)), a.cmp(&b));
        }
    }
}
