//! News that arrives between two actions or during one, and how long the holder rests.

use super::*;

#[test]
fn a_generation_that_turns_out_armed_during_its_test_close_is_not_stopped() {
    let mut node = Node::offered();
    node.grant(&["a", "b"]);
    assert_eq!([node.step(), node.step()], [Some(Check), Some(Open)]);
    assert_eq!(node.assign(arming(1, true)).run(), [SET]);
}

#[test]
fn the_process_must_stay_from_the_start_of_an_opening_to_the_end_of_the_close() {
    let mut node = Node::offered();
    assert_eq!(node.grant(&["a", "b"]).step(), Some(Check));
    assert!(!node.holder.is_engaged());
    assert_eq!(node.holder.begin(node.now), Some(Open));
    assert!(node.holder.is_engaged());

    let mut node = Node::started_with(None);
    assert!(node.release(1).holder.is_engaged());
    assert_eq!(node.run(), [Close]);
    assert!(!node.holder.is_engaged());
}

#[test]
fn the_api_is_not_read_about_an_offer_that_was_never_opened_or_once_it_has_answered() {
    for node in [&mut Node::offered(), Node::holding().release(1)] {
        node.holder.stop();
        assert_eq!(node.in_doubt(), None);
    }
}

#[test]
fn a_repeated_answer_does_not_close_the_device_twice() {
    let mut node = Node::holding();
    assert_eq!(node.release(1).run(), [Close]);
    assert_eq!(node.release(1).run(), []);
}

#[test]
fn the_driver_sleeps_until_the_next_pet_and_does_not_spin_without_a_lease() {
    let mut node = Node::holding();
    let mut rest_after = |millis| {
        assert_eq!(node.wait(millis).run(), []);
        node.holder.rest(node.now)
    };
    assert_eq!(rest_after(200), Duration::from_millis(300));
    assert_eq!(rest_after(5_000), PET_EVERY);
}

#[test]
fn a_device_that_has_refused_many_times_is_still_tried_every_ten_minutes() {
    let mut node = Node { fails: Some(Open), ..Node::started_with(None) };
    for generation in 1..10 {
        node.wait(600_000).assign(arming(generation, false));
        assert_eq!(node.grant(&["a", "b"]).run(), [Check, Open]);
    }
    assert_eq!(node.assign(None).wait(599_999).run(), []);
    assert_eq!(node.wait(1).run(), [Check]);
}
