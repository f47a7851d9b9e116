//! A device keeps nothing that it has delivered, so it counts what a restored peer lacks.

use postroad_core::Event;
use postroad_sim::{Chip, Hardware, Wire, World};

use super::{READINGS, bodies};

const SITE: usize = 0;
const HUB: usize = 1;

fn deliver(world: &mut World, numbers: std::ops::Range<usize>) {
    for body in bodies(numbers, 40) {
        world.machines[SITE].send(READINGS, &body).unwrap();
    }
    world.run_until_quiet(600_000);
}

/// How many messages the site says that the hub has lost.
fn lost(world: &mut World) -> Option<u64> {
    let lost = world.machines[SITE].with(|node| {
        let hub = node.next_peer(None).expect("the site has met the hub");
        node.retry(|node| node.peer_status(hub).map(|status| status.lost))
    });
    lost.unwrap().map(|loss| loss.messages)
}

#[test]
fn a_site_counts_once_what_an_older_copy_of_its_peer_lacks_and_carries_on() {
    let mut world = World::new(1);
    for name in ["FIELD.WELL", "HQ.HUB"] {
        world.add(name, Hardware::Flash(Chip::new(1, 4, 4096, 32, true))).start().unwrap();
    }
    world.wires.push(Wire::new(SITE, HUB));
    world.machines[HUB].create("readings").unwrap();

    deliver(&mut world, 0..3);
    let backup = world.machines[HUB].back_up().unwrap();
    deliver(&mut world, 3..10);
    assert_eq!(lost(&mut world), None);

    world.machines[HUB].restore(&backup, None);
    world.machines[HUB].start().unwrap();
    world.run_until(600_000, |world| lost(world).is_some());
    assert_eq!(lost(&mut world), Some(7));

    // The hub's position is still behind at the first restart, and has caught up by the second.
    for (restarted, numbers) in [(SITE, 10..12), (HUB, 12..14)] {
        world.run_for(1000);
        world.machines[restarted].reboot();
        deliver(&mut world, numbers);
        assert_eq!(lost(&mut world), Some(7));
    }
    let expected = [bodies(0..3, 40), bodies(10..14, 40)].concat();
    assert_eq!(world.machines[HUB].drain("readings"), expected);
    let events = world.machines[SITE].events.iter();
    assert_eq!(events.filter(|event| matches!(event, Event::MessagesLost { .. })).count(), 1);
}
