//! When pending samples become a message, and that it then arrives.

use postroad_core::history::RecordOptions;
use postroad_core::{Error, Sequence};
use postroad_std::BatchMemory;

use super::*;

#[test]
fn pending_samples_go_as_one_message_when_the_oldest_has_waited_the_interval() {
    let mut world = site(|forward| forward.interval_ms = Forward::default().interval_ms);
    record(&mut world, 0..40, 1);
    world.run_for(4590);
    assert_eq!(world.machines[WELL].forwarding(HUB_NAME).pending, 40);
    assert_eq!((held(&mut world, WELL), held(&mut world, HUB)), (readings(0..40), vec![]));
    world.run_until_forwarded(60);
    assert_outcome(&mut world, &readings(0..40), &[]);
    assert_eq!(world.machines[HUB].database().messages.len(), 1);
}

#[test]
fn with_no_interval_only_full_messages_go_until_a_flush() {
    for (message_bytes, size) in [(100, 1), (500, 7), (500, 100), (1500, 1)] {
        let mut world = site(|forward| {
            forward.interval_ms = None;
            forward.message_bytes = message_bytes;
        });
        record(&mut world, 0..1009, size);
        world.run_for(100);
        world.step(86_400_000);
        world.run_for(1000);
        let pending = world.machines[WELL].forwarding(HUB_NAME).pending;
        let limit = message_bytes as usize;
        assert!((1..limit / 8).contains(&(pending as usize)), "{pending} are pending");
        assert_eq!(held(&mut world, HUB), readings(0..1009 - pending as usize));
        for (_, bytes) in &world.machines[HUB].database().messages {
            assert!((limit * 3 / 4..=limit).contains(bytes), "{bytes} bytes of {limit}");
        }
        world.machines[WELL].commit(|node| node.flush_history()).unwrap();
        world.run_until_forwarded(100);
        assert_outcome(&mut world, &readings(0..1009), &[]);
        assert_eq!(world.machines[HUB].database().received(), 1009);
    }
}

#[test]
fn a_message_that_is_full_does_not_wait_for_the_interval() {
    let mut world = site(|forward| {
        forward.interval_ms = Some(60_000);
        forward.message_bytes = 300;
    });
    record(&mut world, 0..50, 1);
    world.run_for(100);
    assert!((25..37).contains(&held(&mut world, HUB).len()));
    assert!(world.run_until_forwarded(61_000) > 59_000);
    assert_outcome(&mut world, &readings(0..50), &[]);
}

#[test]
fn samples_that_compress_well_fill_a_message_by_filling_the_batch() {
    let mut world = site(|forward| forward.interval_ms = None);
    for number in 0..600 {
        world.machines[WELL]
            .record(&[Reading::new("open", time(number), Held::Boolean(true))])
            .unwrap();
        world.step(10);
    }
    let messages = &world.machines[HUB].database().messages;
    assert_eq!(messages.iter().map(|(extent, _)| extent.samples).collect::<Vec<_>>(), [256, 256]);
}

#[test]
fn a_sample_that_is_larger_than_a_message_goes_alone() {
    let mut world = site(|forward| forward.message_bytes = 60);
    let mut sent = readings(0..9);
    let mut random = fastrand::Rng::with_seed(1);
    sent[4].value = Held::Text((0..400).map(|_| random.alphanumeric()).collect());
    world.machines[WELL].record(&sent).unwrap();
    world.run_until_forwarded(1000);
    assert_outcome(&mut world, &sent, &[]);
    let messages = &world.machines[HUB].database().messages;
    assert!(messages.iter().all(|(extent, bytes)| *bytes <= 60 || extent.samples == 1));
}

#[test]
fn a_write_is_all_or_nothing_and_a_repeat_of_it_adds_nothing() {
    let mut world = site(|_| {});
    let well = &mut world.machines[WELL];
    assert_eq!(well.record(&[]), Err(Error::Invalid(postroad_core::Argument::NoSamples)));
    assert_eq!(well.record(&readings(0..257)), Err(Error::TooLarge));
    assert_eq!(well.record(&readings(0..200)), Err(Error::TooLarge));
    let nameless = Reading::new("", 0, Held::Boolean(true));
    assert_eq!(
        well.record(&[readings(0..1), vec![nameless]].concat()),
        Err(Error::Invalid(postroad_core::Argument::Sample))
    );
    let once = options(|write: &mut RecordOptions| {
        write.sequence = Some(Sequence { producer: 7, number: 1 })
    });
    for _ in 0..2 {
        well.record_with(&once, &readings(0..5)).unwrap();
        well.reboot();
    }
    world.run_until_forwarded(1000);
    assert_outcome(&mut world, &readings(0..5), &[]);
    assert!(world.machines.iter_mut().all(|machine| machine.database().received() == 5));
}

#[test]
fn a_write_that_was_encoded_elsewhere_is_checked_and_taken() {
    let mut world = site(|_| {});
    let mut memory = BatchMemory::new(9, 99);
    let mut bytes = [0; 200];
    let mut batch = memory.lend();
    readings(0..9).iter().for_each(|reading| batch.push(&reading.sample()).unwrap());
    let length = batch.encode(&mut bytes).unwrap();
    let mut offer = |bytes: &[u8]| {
        world.machines[WELL].commit(|node| node.record_encoded(bytes, &RecordOptions::default()))
    };
    assert_eq!(
        (offer(&bytes[..length - 1]), offer(&bytes[..length])),
        (Err(Error::Malformed(postroad_core::Encoding::Samples)), Ok(()))
    );
    world.run_until_forwarded(1000);
    assert_outcome(&mut world, &readings(0..9), &[]);
}

#[test]
fn messages_wait_out_an_outage_and_restarts_and_arrive_once() {
    let mut world = cut_off(|_| {});
    record(&mut world, 0..300, 10);
    world.machines.iter_mut().for_each(Machine::reboot);
    world.step(30 * 86_400_000);
    let status = world.machines[WELL].forwarding(HUB_NAME);
    assert_eq!((status.pending, status.messages), (0, 30));
    assert!(status.oldest_ms > Some(29 * 86_400_000));
    world.wires[0].plugged = true;
    world.wires[0].cut_after_frames = Some(15);
    world.run_until_forwarded(5000);
    assert_outcome(&mut world, &readings(0..300), &[]);
    assert_eq!(world.machines[HUB].database().received(), 300);
}

#[test]
fn history_is_kept_until_the_database_has_it() {
    let mut world = site(|_| {});
    world.machines.iter_mut().for_each(|machine| machine.database().is_stalled = true);
    record(&mut world, 0..50, 5);
    world.run_for(1000);
    assert_eq!(world.machines[WELL].forwarding(HUB_NAME).messages, 0);
    for machine in &mut world.machines {
        machine.reboot();
        machine.database().is_stalled = false;
    }
    world.run_until_forwarded(1000);
    assert_eq!((held(&mut world, WELL), held(&mut world, HUB)), (readings(0..50), readings(0..50)));
}

#[test]
fn a_new_destination_starts_from_now_and_one_that_is_taken_out_gets_what_was_pending() {
    let mut world = chain(vec![(WELL_NAME, roomy(), vec![]), (HUB_NAME, roomy(), vec![])]);
    record(&mut world, 0..10, 5);
    world.machines[WELL].forward = vec![forward(HUB_NAME, |forward| forward.interval_ms = None)];
    world.machines[WELL].reboot();
    record(&mut world, 10..20, 5);
    world.machines[WELL].forward.clear();
    world.machines[WELL].reboot();
    world.run_until_forwarded(1000);
    assert_eq!(world.machines[WELL].with(|node| node.history_destinations().count()), 0);
    record(&mut world, 20..30, 5);
    world.run_until_forwarded(1000);
    assert_outcome(&mut world, &readings(10..20), &[]);
}

#[test]
fn samples_that_are_nowhere_else_go_to_the_first_destination() {
    let mut world = chain(vec![(WELL_NAME, roomy(), vec![]), (HUB_NAME, roomy(), vec![])]);
    world.machines[WELL].database = None;
    world.machines[WELL].reboot();
    record(&mut world, 0..10, 5);
    world.machines[WELL].forward = vec![forward(HUB_NAME, |_| {})];
    world.machines[WELL].reboot();
    assert_eq!(world.machines[WELL].forwarding(HUB_NAME).pending, 10);
    world.run_until_forwarded(1000);
    assert_eq!(held(&mut world, HUB), readings(0..10));
}

#[test]
fn a_sleeping_host_is_woken_for_each_interval_and_expiry_and_for_nothing_else() {
    let mut world = cut_off(|forward| {
        forward.interval_ms = Some(5000);
        forward.expiration_ms = Some(60_000);
    });
    let well = &mut world.machines[WELL];
    assert_eq!(well.doze(), Ok(None));
    well.record(&readings(0..3)).unwrap();
    for (idle_ms, pending, messages) in [(5000, 3, 0), (60_000, 0, 1)] {
        assert_eq!(well.doze(), Ok(Some(idle_ms)));
        well.wait(idle_ms - 1);
        assert_eq!(well.doze(), Ok(Some(1)));
        let status = well.forwarding(HUB_NAME);
        assert_eq!((status.pending, status.messages), (pending, messages));
        well.wait(1);
    }
    assert_eq!((well.doze(), well.forwarding(HUB_NAME).gaps().count()), (Ok(None), 1));
}

#[test]
fn a_write_that_damage_takes_holds_up_no_other_and_leaves_the_host_asleep() {
    let mut world = site(|forward| forward.interval_ms = None);
    let well = &mut world.machines[WELL];
    let mark = Reading::new("a name that is easy to find", 0, Held::Boolean(true));
    well.record(&vec![mark.clone(); 255]).unwrap();
    well.shut_down().unwrap();
    let id = well.disk().segments().into_iter().find(|id| id.holds_messages()).unwrap();
    let mut contents = well.disk().contents(id);
    let at = contents.windows(mark.point.len()).position(|window| window == mark.point.as_bytes());
    contents[at.unwrap()] ^= 1;
    well.disk().damage(id, Some(contents));
    well.start().unwrap();
    well.record(&readings(0..5)).unwrap();
    assert_eq!(well.doze(), Ok(None));
    assert!(!crate::damage_reports(well).is_empty());
    well.commit(|node| node.flush_history()).unwrap();
    world.run_until_forwarded(1000);
    assert_eq!(held(&mut world, HUB), readings(0..5));
}
