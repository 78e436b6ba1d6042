//! Names and addresses get reused. A machine's identity is its Node's UID and its boot ID.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smallstr::SmallString;

/// Every report and every tick copies identifiers and searches by them, so a UUID is kept in place, with no pointer.
type Text = SmallString<[u8; 36]>;

macro_rules! identifier {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        pub struct $name(#[schemars(with = "String")] Text);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self(Text::new())
            }
        }

        impl<T: Into<String>> From<T> for $name {
            fn from(text: T) -> Self {
                Self(Text::from_str(&text.into()))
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
