//! Every fuzz target on seeded changes to its examples, and the parsers of what people write.

mod settings;

use std::cell::Cell;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{RngSeed, TestRunner};

use crate::{TARGETS, device};

fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

/// An example, in which up to three stretches give way to random bytes or to a piece of itself.
fn changed(examples: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let length = prop_oneof![4 => 0..2_usize, 1 => 0..64_usize];
    let change = (any::<Index>(), length.clone(), vec(any::<u8>(), 0..2), any::<Index>(), length);
    (select(examples), vec(change, 1..=3)).prop_map(|(mut bytes, changes)| {
        for (at, removed, mut added, from, copied) in changes {
            let (at, from) = (at.index(bytes.len() + 1), from.index(bytes.len() + 1));
            added.extend(bytes[from..].iter().take(copied));
            bytes.splice(at..bytes.len().min(at + removed), added);
        }
        bytes
    })
}

#[test]
fn every_target_accepts_its_examples_and_keeps_its_rules_when_they_are_changed() {
    for target in TARGETS {
        let (name, examples, refused) = (target.name, (target.examples)(), Cell::new(0));
        assert!(examples.iter().all(|example| (target.check)(example)), "{name} refuses an example");
        let mut runner = TestRunner::new(ProptestConfig { cases: 2_000, ..seeded() });
        let outcome = runner.run(&changed(examples), |bytes| {
            refused.set(refused.get() + u32::from(!(target.check)(&bytes)));
            Ok(())
        });
        assert_eq!(outcome, Ok(()), "{name}");
        assert!((1..2_000).contains(&refused.get()), "{name} refused {}", refused.get());
    }
}

#[test]
fn an_array_is_no_redfish_system() {
    assert!(!device::resource(br#"["Off", null, null]"#));
}

#[test]
fn a_link_that_only_shares_the_bmcs_origin_is_not_followed() {
    for link in ["blob:https://bmc.example/", "https://user@bmc.example/", "http://bmc.example:443/"] {
        assert!(!device::link(link.as_bytes()), "{link}");
    }
}
