//! A message's attributes, its two time limits, and the notices that its sender asks for.

use postroad_core::{Attributes, Error, Headers, Notice, Overflow, Priority, Reason, SendOptions};
use postroad_sim::{Machine, Wire, address};

use crate::{HUB, WELL, body, dead_letters, disk, limit, machine, options, pair};

fn notices(machine: &mut Machine) -> Vec<(String, Notice)> {
    let found = machine.browse("notices");
    let mut buffer = [0; 256];
    let read = |(delivery, text): (_, Vec<u8>)| {
        let attributes = machine.with(|node| node.attributes(&delivery, &mut buffer)).unwrap();
        assert_eq!(text, attributes.notice.unwrap().to_string().as_bytes());
        (attributes.label.to_owned(), attributes.notice.unwrap())
    };
    found.into_iter().map(read).collect()
}

/// Sends a message that has this label and asks for every notice.
fn send(
    machine: &mut Machine,
    to: &str,
    label: &'static str,
    change: impl FnOnce(&mut SendOptions),
) {
    let attributes = options(|attributes: &mut Attributes| {
        attributes.label = label;
        attributes.notify = "notices";
    });
    let mut options: SendOptions = options(change);
    options.attributes = Some(&attributes);
    options.notify.arrival = true;
    options.notify.receipt = true;
    options.notify.failure = true;
    machine.send_with(to, &options, label.as_bytes()).unwrap();
}

#[test]
fn attributes_larger_than_a_frame_cross_a_serial_line_with_their_message() {
    let mut world = pair();
    world.wires[0] = Wire::serial(WELL, HUB);
    let long = "é".repeat(2000);
    let headers = [("unit", "bar"), ("long", &long), ("unit", "")];
    let sent = options(|attributes: &mut Attributes| {
        attributes.label = "pressure";
        attributes.correlation_id = "42";
        attributes.reply_to = "q";
        attributes.headers = Headers::new(&headers);
    });
    world.machines[WELL]
        .send_with(
            "HQ.HUB/q",
            &options(|send: &mut SendOptions| send.attributes = Some(&sent)),
            &body(1, 700),
        )
        .unwrap();
    world.run_until_quiet(10_000);
    let hub = &mut world.machines[HUB];
    let mut buffer = [0; Attributes::BYTES_MAX];
    let (delivery, bytes) = hub.lease("q").unwrap().unwrap();
    let found = hub.with(|node| node.attributes(&delivery, &mut buffer)).unwrap();
    assert_eq!(
        (found.label, found.correlation_id, found.reply_to),
        ("pressure", "42", "FIELD.WELL/q")
    );
    assert!(found.headers.iter().eq(headers) && bytes == body(1, 700));
}

#[test]
fn attributes_past_their_limits_are_refused() {
    let mut machine = machine(disk(64 * 1024, 8));
    let long = "x".repeat(Attributes::BYTES_MAX);
    let headers = [("name", &long[..])];
    for attributes in [
        options(|attributes: &mut Attributes| attributes.label = &long[..251]),
        options(|attributes: &mut Attributes| attributes.reply_to = "no/such/address"),
        options(|attributes: &mut Attributes| attributes.headers = Headers::new(&headers)),
    ] {
        let options = options(|send: &mut SendOptions| send.attributes = Some(&attributes));
        assert_eq!(machine.send_with("q", &options, b""), Err(Error::Attributes));
    }
    let nowhere = options(|send: &mut SendOptions| send.notify.failure = true);
    assert_eq!(machine.send_with("q", &nowhere, b""), Err(Error::Attributes));
}

#[test]
fn the_time_to_reach_the_queue_ends_on_arrival_and_the_time_to_be_received_does_not() {
    let mut world = pair();
    let limits = options(|send: &mut SendOptions| {
        send.time_to_reach_queue_ms = Some(2000);
        send.time_to_live_ms = Some(20_000);
    });
    world.wires[0].plugged = false;
    world.machines[WELL].send_with("HQ.HUB/q", &limits, b"stuck").unwrap();
    world.run_for(4000);
    assert_eq!(dead_letters(&mut world.machines[WELL]), [(Reason::Unreached, b"stuck".to_vec())]);

    world.wires[0].plugged = true;
    world.run_for(6000);
    world.machines[WELL].send_with("HQ.HUB/q", &limits, b"unread").unwrap();
    let reach_only = options(|send: &mut SendOptions| send.time_to_reach_queue_ms = Some(2000));
    world.machines[WELL].send_with("HQ.HUB/q", &reach_only, b"patient").unwrap();
    world.run_for(19_000);
    assert_eq!(world.machines[HUB].count("q"), 2);
    world.run_for(3000);
    assert_eq!(dead_letters(&mut world.machines[HUB]), [(Reason::Expired, b"unread".to_vec())]);
    assert_eq!(world.machines[HUB].drain("q"), [b"patient"]);
}

#[test]
fn a_sender_hears_of_arrival_receipt_and_each_kind_of_failure_once() {
    let mut world = pair();
    world.machines[HUB].create("small").unwrap();
    limit(&mut world.machines[HUB], "small", 1, Overflow::DropOldest);
    world.machines[WELL].create("notices").unwrap();
    let mut expected = Vec::new();
    let mut step = |to: &str,
                    label: &'static str,
                    change: fn(&mut SendOptions),
                    then: fn(&mut Machine),
                    heard: &[Notice]| {
        send(&mut world.machines[WELL], to, label, change);
        world.run_for(6000);
        then(&mut world.machines[HUB]);
        world.machines.iter_mut().for_each(Machine::reboot);
        world.run_for(6000);
        expected.extend(heard.iter().map(|notice| (label.to_owned(), *notice)));
        assert_eq!(notices(&mut world.machines[WELL]), expected);
    };
    use Notice::{Arrived, Failed, Received};
    step("HQ.HUB/q", "taken", |_| {}, |hub| drop(hub.drain("q")), &[Arrived, Received]);
    step("HQ.HUB/missing", "astray", |_| {}, |_| {}, &[Failed(Reason::UnknownQueue)]);
    step(
        "HQ.HUB/small",
        "dropped",
        |_| {},
        |hub| hub.send("small", b"newer").unwrap(),
        &[Arrived, Failed(Reason::Quota)],
    );
    let purge: fn(&mut Machine) =
        |hub| assert_eq!(hub.commit(|node| node.purge_queue(&address("q"))), Ok(1));
    step("HQ.HUB/q", "purged", |_| {}, purge, &[Arrived, Failed(Reason::Purged)]);
    let discarded: fn(&mut SendOptions) = |send| {
        send.time_to_live_ms = Some(5500);
        send.discard_expired = true;
    };
    step("HQ.HUB/q", "late", discarded, |_| {}, &[Arrived, Failed(Reason::Expired)]);
    assert_eq!(
        (dead_letters(&mut world.machines[HUB]), world.machines[HUB].account("q").expired),
        (vec![], 1)
    );
}

#[test]
fn a_full_store_still_receives_and_counts_the_notices_that_it_leaves_out() {
    let mut machine = machine(disk(4096, 4));
    machine.create("notices").unwrap();
    send(&mut machine, "q", "first", |_| {});
    while machine.send("q", &body(0, 20)).is_ok() {}
    assert_eq!(machine.take("q"), Ok(Some(b"first".to_vec())));
    machine.settle().unwrap();
    assert_eq!(notices(&mut machine), [("first".to_owned(), Notice::Arrived)]);
    assert_eq!(machine.with(|node| node.notices_dropped()), 1);
}

#[test]
fn with_no_lanes_left_an_express_message_still_expires_and_a_notice_holds_up_no_other() {
    let mut machine = machine(disk(4096, 64));
    machine.create("notices").unwrap();
    send(&mut machine, "q", "brief", |send| {
        send.express = true;
        send.time_to_live_ms = Some(100);
    });
    let urgent = |send: &mut SendOptions| send.priority = Priority::new(7).unwrap();
    machine.send_with("q", &options(urgent), b"opens its lane").unwrap();
    for number in 0..64 {
        let priority =
            options(|send: &mut SendOptions| send.priority = Priority::new(number % 8).unwrap());
        let _ = machine.create(&format!("filler{}", number / 8));
        let _ = machine.send_with(&format!("filler{}", number / 8), &priority, b"x");
        machine.settle().unwrap();
    }
    send(&mut machine, "q", "has no lane for its notice", urgent);
    machine.wait(2000);
    machine.settle().unwrap();
    let reasons: Vec<_> =
        dead_letters(&mut machine).into_iter().map(|(reason, _)| reason).collect();
    assert_eq!(reasons, [Reason::Expired, Reason::Quota]);
    assert_eq!(notices(&mut machine)[1], ("brief".to_owned(), Notice::Failed(Reason::Expired)));
}
