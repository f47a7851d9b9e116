//! Topics through MQTT: wills, expiry, quotas and rules, each with the fault that tries it.

use postroad_broker::topics::{Rule, RuleAction};
use postroad_core::Overflow;
use postroad_formats::payload::PayloadFormat;
use postroad_sim::mqtt::v5::{self, DisconnectReasonCode, Packet, PubackReasonCode};
use postroad_sim::mqtt::{Client, Plant, QoS, Version};
use postroad_sim::{Database, Wire, World};

use crate::{DEAD_LETTERS, HUB, WELL, body, disk, limit};

fn alone(rules: Vec<Rule>) -> Plant {
    let mut world = World::new(1);
    world.add("FIELD.WELL", disk(64 * 1024, 32));
    Plant::new(world, vec![rules])
}

fn forward(filter: &str, node: &str, prefix: &str) -> Rule {
    Rule::new(filter, RuleAction::Forward { node, prefix }).unwrap()
}

fn to_queue(filter: &str) -> Rule {
    Rule::new(filter, RuleAction::Send { address: "q", broker: "" }).unwrap()
}

fn client(plant: &mut Plant, at: usize, name: &str) -> usize {
    plant.add(at, Client::new(name, Version::V5))
}

fn subscriber(plant: &mut Plant, at: usize, name: &str, filter: &str) -> usize {
    let number = client(plant, at, name);
    plant.client(number).subscribe(filter, QoS::Level2);
    plant.run_for(50);
    number
}

fn publish(plant: &mut Plant, number: usize, topic: &str, payload: &[u8]) {
    plant.client(number).publish(topic, payload, QoS::Level1, |_| {});
    plant.run_for(30);
}

/// What a client has been given since it was last asked, each as its topic and its payload.
fn heard(plant: &mut Plant, number: usize) -> Vec<String> {
    plant.run_for(100);
    let show = |publish: v5::Publish| {
        format!("{} {}", publish.topic_name, String::from_utf8_lossy(&publish.payload))
    };
    plant.client(number).received.drain(..).map(show).collect()
}

fn refusals(plant: &mut Plant, number: usize) -> Vec<PubackReasonCode> {
    let code =
        |answer| if let Packet::Puback(answer) = answer { Some(answer.reason_code) } else { None };
    plant.client(number).answers.drain(..).filter_map(code).collect()
}

fn with_will(name: &str, delay_s: u32, expiry_s: u32) -> Client {
    let mut client = Client::new(name, Version::V5);
    let mut will =
        v5::LastWill::new(QoS::Level2, "gone".try_into().unwrap(), name.to_owned().into());
    will.properties.delay_interval = Some(delay_s);
    client.connect.last_will = Some(will);
    client.connect.properties.session_expiry_interval = Some(expiry_s);
    client
}

#[test]
fn a_will_is_published_once_though_it_is_the_node_that_has_died() {
    let mut plant = alone(Vec::new());
    let watcher = subscriber(&mut plant, WELL, "watcher", "gone");
    plant.add(WELL, with_will("clean", 0, 0));
    let polite = plant.add(WELL, with_will("polite", 0, 60));
    plant.client(polite).send(v5::Disconnect::new_normal());
    plant.run_for(50);
    for expected in [&["gone clean"][..], &[]] {
        plant.reboot(WELL);
        plant.connect(watcher);
        assert_eq!(heard(&mut plant, watcher), expected);
    }
}

#[test]
fn a_will_waits_for_its_delay_or_the_end_of_its_session_and_a_return_cancels_it() {
    let mut plant = alone(Vec::new());
    let watcher = subscriber(&mut plant, WELL, "watcher", "gone");
    let clients = [("late", 5, 60), ("ended", 60, 2), ("back", 5, 60)];
    let clients = clients
        .map(|(name, delay_s, expiry_s)| plant.add(WELL, with_will(name, delay_s, expiry_s)));
    plant.run_for(50);
    clients.iter().for_each(|number| plant.cut(*number));
    plant.run_for(1500);
    assert_eq!(heard(&mut plant, watcher), [""; 0]);
    plant.connect(clients[2]);
    plant.run_for(1000);
    assert_eq!(heard(&mut plant, watcher), ["gone ended"]);
    plant.run_for(10_000);
    assert_eq!(heard(&mut plant, watcher), ["gone late"]);
}

#[test]
fn a_session_and_a_message_expire_across_a_power_cut() {
    let mut plant = alone(Vec::new());
    let [brief, lasting] = ["brief", "lasting"].map(|name| subscriber(&mut plant, WELL, name, "t"));
    plant.client(brief).connect.properties.session_expiry_interval = Some(10);
    plant.connect(brief);
    plant.run_for(50);
    [brief, lasting].into_iter().for_each(|number| plant.cut(number));
    let publisher = client(&mut plant, WELL, "publisher");
    for seconds in [5, 100] {
        let expire =
            |packet: &mut v5::Publish| packet.properties.message_expiry_interval = Some(seconds);
        plant.client(publisher).publish("t", seconds.to_string().as_bytes(), QoS::Level1, expire);
    }
    plant.run_for(6000);
    plant.reboot(WELL);
    plant.run_for(6000);
    assert_eq!(plant.describe(WELL).0.sessions, 2);
    plant.connect(lasting);
    plant.run_for(100);
    let [left] = &plant.client(lasting).received[..] else { panic!("one message is left") };
    assert_eq!(
        (&left.payload[..], left.properties.message_expiry_interval),
        (&b"100"[..], Some(88))
    );
    assert_eq!(plant.world.machines[WELL].count(DEAD_LETTERS), 0);
}

#[test]
fn an_abandoned_session_loses_its_oldest_and_blocks_nothing() {
    let mut plant = alone(vec![to_queue("alarm")]);
    plant.world.machines[WELL].create("q").unwrap();
    let abandoned = subscriber(&mut plant, WELL, "abandoned", "#");
    let modest = subscriber(&mut plant, WELL, "modest", "alarm");
    let live = subscriber(&mut plant, WELL, "live", "#");
    [abandoned, modest].into_iter().for_each(|number| plant.cut(number));
    let publisher = client(&mut plant, WELL, "publisher");
    // This is several times what the store holds.
    for number in 0..3000 {
        publish(
            &mut plant,
            publisher,
            if number % 100 == 0 { "alarm" } else { "noise" },
            &body(number, 2000),
        );
    }
    assert_eq!(refusals(&mut plant, publisher), []);
    assert_eq!(heard(&mut plant, live).len(), 3000);
    let (topics, warnings) = plant.describe(WELL);
    assert!(
        topics.bytes <= topics.bytes_max && warnings[0].contains("\"abandoned\""),
        "{warnings:?}"
    );
    assert_eq!(topics.dropped + topics.messages, 3030);

    plant.reboot(WELL);
    [abandoned, modest].into_iter().for_each(|number| plant.connect(number));
    plant.run_for(10_000);
    let kept: Vec<_> =
        plant.client(abandoned).received.iter().map(|publish| publish.payload.to_vec()).collect();
    assert_eq!(kept, crate::bodies(topics.dropped as usize..3000, 2000));
    assert_eq!((heard(&mut plant, modest).len(), plant.world.machines[WELL].count("q")), (30, 30));
    plant.world.machines[WELL].check_ledger();
}

#[test]
fn a_publication_that_a_rule_cannot_keep_is_refused_and_leaves_no_trace() {
    let mut plant = alone(vec![to_queue("t")]);
    plant.world.machines[WELL].create("q").unwrap();
    limit(&mut plant.world.machines[WELL], "q", 1, Overflow::DropOldest);
    let watcher = subscriber(&mut plant, WELL, "watcher", "t");
    let new = client(&mut plant, WELL, "new");
    let old = plant.add(WELL, Client::new("old", Version::V3));
    publish(&mut plant, new, "t", b"first");
    plant.client(new).publish("t", b"refused", QoS::Level1, |packet| packet.retain = true);
    publish(&mut plant, old, "t", b"later");
    assert_eq!(refusals(&mut plant, new), [PubackReasonCode::QuotaExceeded]);
    // MQTT 3 has no way to refuse, but its client sends again what was not acknowledged.
    assert!(!plant.client(old).is_connected() && plant.client(old).unfinished() == 1);
    assert_eq!(plant.describe(WELL).0.retained, 0);
    assert_eq!(plant.world.machines[WELL].drain("q"), [b"first"]);
    plant.connect(old);
    assert_eq!(heard(&mut plant, watcher), ["t first", "t later"]);
}

#[test]
fn retained_publications_stop_at_their_quota_and_can_still_be_replaced_and_cleared() {
    let mut plant = alone(Vec::new());
    plant.settings[WELL].retained_bytes_max = 5000;
    plant.reboot(WELL);
    let publisher = client(&mut plant, WELL, "publisher");
    for (topic, bytes) in
        [("a", 2000), ("b", 2000), ("c", 2000), ("a", 2000), ("b", 0), ("d", 2000)]
    {
        plant
            .client(publisher)
            .publish(topic, &vec![b'x'; bytes], QoS::Level1, |packet| packet.retain = true);
    }
    plant.run_for(50);
    assert_eq!(refusals(&mut plant, publisher), [PubackReasonCode::QuotaExceeded]);
    plant.reboot(WELL);
    let late = subscriber(&mut plant, WELL, "late", "#");
    assert_eq!(
        heard(&mut plant, late).iter().map(|text| &text[..1]).collect::<Vec<_>>(),
        ["a", "d"]
    );
}

#[test]
fn a_rule_keeps_a_publication_at_qos_0_through_an_outage_and_a_power_cut() {
    let world = World::chain(1, &["FIELD.WELL", "HQ.HUB"]);
    let mut plant =
        Plant::new(world, vec![vec![forward("plant/#", "HQ.HUB", "well7")], Vec::new()]);
    plant.world.wires[0].plugged = false;
    let watcher = subscriber(&mut plant, HUB, "watcher", "#");
    let sensor = client(&mut plant, WELL, "sensor");
    for topic in ["plant/a", "other", "plant/b"] {
        plant.client(sensor).publish(topic, b"1", QoS::Level0, |_| {});
    }
    plant.run_for(20);
    plant.reboot(WELL);
    plant.world.wires[0].plugged = true;
    plant.run_for(10_000);
    assert_eq!(heard(&mut plant, watcher), ["well7/plant/a 1", "well7/plant/b 1"]);
}

#[test]
fn nodes_that_all_forward_to_each_other_or_in_a_ring_have_each_publication_once() {
    let names = ["SITE.A", "SITE.B", "SITE.C"];
    for is_ring in [false, true] {
        let mut world = World::chain(1, &names);
        world.wires.push(Wire::new(2, 0));
        let rules = (0..3)
            .map(|at| vec![forward("#", if is_ring { names[(at + 1) % 3] } else { "SITE.*" }, "")]);
        let mut plant = Plant::new(world, rules.collect());
        plant.run_for(2000);
        let watchers = [0, 1, 2].map(|at| subscriber(&mut plant, at, "watcher", "#"));
        publish(&mut plant, watchers[1], "t", b"once");
        plant.run_for(2000);
        for watcher in watchers {
            assert_eq!(heard(&mut plant, watcher), ["t once"], "{is_ring}");
        }
    }
}

#[test]
fn a_second_connection_takes_over_the_session_and_the_first_is_told() {
    let mut plant = alone(Vec::new());
    let first = subscriber(&mut plant, WELL, "same", "t");
    let second = client(&mut plant, WELL, "same");
    publish(&mut plant, second, "t", b"mine");
    assert_eq!(heard(&mut plant, second), ["t mine"]);
    let Some(Packet::Disconnect(told)) = plant.client(first).answers.pop() else { panic!() };
    assert_eq!(told.reason_code, DisconnectReasonCode::SessionTakenOver);
}

#[test]
fn numbers_become_samples_and_a_payload_that_cannot_be_read_is_kept_and_counted() {
    let mut world = World::new(1);
    world.add("FIELD.WELL", disk(64 * 1024, 32)).database = Some(Database::default());
    let rule = Rule::new("level", RuleAction::Record(PayloadFormat::Number)).unwrap();
    let mut plant = Plant::new(world, vec![vec![rule]]);
    let sensor = client(&mut plant, WELL, "sensor");
    for payload in ["1.5", "n/a", "2"] {
        plant.client(sensor).publish("level", payload.as_bytes(), QoS::Level0, |_| {});
    }
    plant.run_for(20);
    assert_eq!(plant.describe(WELL).0.unreadable, 1);
    plant.reboot(WELL);
    plant.run_for(5000);
    let machine = &mut plant.world.machines[WELL];
    assert_eq!(machine.database.as_ref().unwrap().readings("FIELD.WELL").len(), 2);
    assert_eq!(machine.drain(DEAD_LETTERS), [b"n/a"]);
}

#[test]
fn a_clean_member_of_a_group_takes_with_it_no_message_that_it_was_not_sent() {
    let mut plant = alone(Vec::new());
    let lasting = subscriber(&mut plant, WELL, "lasting", "$share/g/t");
    plant.cut(lasting);
    let publisher = client(&mut plant, WELL, "publisher");
    for number in 0..20 {
        plant.client(publisher).publish("t", &body(number, 8), QoS::Level2, |_| {});
    }
    plant.run_for(200);
    let mut brief = Client::new("brief", Version::V5);
    brief.connect.properties.session_expiry_interval = None;
    brief.connect.properties.receive_max = Some(1);
    let brief = plant.add(WELL, brief);
    plant.client(brief).subscribe("$share/g/t", QoS::Level2);
    let mut steps = 0..100;
    while plant.client(brief).received.is_empty() && steps.next().is_some() {
        plant.run_for(10);
    }
    assert_eq!(plant.client(brief).received.len(), 1);
    plant.cut(brief);
    plant.connect(lasting);
    plant.run_for(1000);
    assert_eq!(plant.client(brief).received.len() + plant.client(lasting).received.len(), 20);
}

#[test]
fn large_wills_stop_at_their_share_of_the_store_and_keep_out_no_small_one() {
    let mut plant = alone(Vec::new());
    let mut join = |name: &str, bytes| {
        let mut client = with_will(name, 3600, 3600);
        client.connect.last_will.as_mut().unwrap().payload = vec![b'x'; bytes].into();
        let number = plant.add(WELL, client);
        plant.run_for(50);
        plant.client(number).is_connected()
    };
    let admitted = (0..20).filter(|number| join(&format!("large{number}"), 20_000)).count();
    assert_eq!((admitted, join("small", 20)), (6, true));
}

#[test]
fn a_message_that_is_too_large_for_its_subscriber_is_counted_as_dropped() {
    for filter in ["t", "$share/g/t"] {
        let mut plant = alone(Vec::new());
        let mut small = Client::new("small", Version::V5);
        small.connect.properties.max_packet_size = Some(200);
        let small = plant.add(WELL, small);
        plant.client(small).subscribe(filter, QoS::Level1);
        plant.run_for(50);
        publish(&mut plant, small, "t", &[b'x'; 500]);
        publish(&mut plant, small, "t", b"fits");
        assert_eq!(heard(&mut plant, small), ["t fits"]);
        assert_eq!(plant.describe(WELL).0.dropped, 1);
        plant.world.machines[WELL].check_ledger();
    }
}
