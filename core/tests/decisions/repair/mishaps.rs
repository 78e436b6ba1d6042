//! Repairs among all the other troubles, in seeded orders.

use fencepost_core::policy::{Method, Mode};
use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::properties::{event, happen, repair, seeded};
use crate::world::ms;

const MISHAPS: [fn(&mut World); 8] = [
    |world| world.sicken(0),
    |world| world.sicken(1),
    |world| world.cure(0),
    |world| world.set_policy(|policy| policy.mode = Mode::Enforce),
    |world| world.machines[0].workshop.objects.clear(),
    |world| world.machines[0].workshop.objects.values_mut().for_each(|it| it.reply.processing = true),
    |world| world.machines[0].workshop.objects.values_mut().for_each(|it| it.reply.succeeded = Some(false)),
    |world| world.machines[0].pods = 1,
];

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn after_any_trouble_a_node_that_is_well_again_is_left_as_it_was_found(
        methods in select(vec![vec![Method::Power], vec![Method::Power, Method::Watchdog]]),
        turns in prop::collection::vec(
            (0..MISHAPS.len(), proptest::option::of(event()), select(vec![100, 200, 2_500, 5_000, 8_000])),
            3..10,
        ),
    ) {
        let mut world = at("Detected");
        world.set_policy(|policy| {
            (policy.methods, policy.budget.cooldown) = (methods.clone(), secs(2));
            policy.budget.fences_per_node_per_day = 10;
        });
        for (mishap, event, millis) in turns {
            MISHAPS[mishap](&mut world);
            event.into_iter().for_each(|event| happen(&mut world, event));
            world.run(ms(millis));
        }
        (0..2).for_each(|node| world.cure(node));
        repair(&mut world);
        world.until(|world| world.incidents.iter().all(|incident| !incident.record.is_open()));
        for machine in &world.machines {
            let unmarked = !machine.contained && !machine.out_of_service && machine.workshop.is_clear();
            prop_assert!(unmarked && !machine.is_off(), "{}", world.story());
        }
    }
}
