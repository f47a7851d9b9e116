//! An MQTT client's bytes, to a node with a rule for each kind of payload. The first byte is the size
//! of the pieces in which the rest arrives.
//!
//! Whatever one client sends, the node answers with whole packets, another client is served and can
//! read all that it is sent, and the store mounts again.

use postroad_broker::topics::{Rule, RuleAction};
use postroad_formats::payload::{JsonTimes, PayloadFormat, sparkplug};
use postroad_mqtt::packet::Frame;
use postroad_sim::mqtt::v5::{self, Packet};
use postroad_sim::mqtt::{Client, Gateway, QoS, Version, equip, settings};
use postroad_sim::{Database, Disk, Hardware, Machine};

/// No test's input spells this, so no other client takes over the bystander's session.
const BYSTANDER: &str = "the bystander, whose name is 0c5f6e1d9a";

fn start(machine: &mut Machine) -> Gateway {
    let formats = [
        ("n", PayloadFormat::Number),
        ("j", PayloadFormat::Json(JsonTimes::default())),
        ("l", PayloadFormat::LineProtocol),
        ("spBv1.0/#", PayloadFormat::Sparkplug { primary_host: Some("h".to_owned()) }),
    ];
    let mut actions =
        Vec::from(formats.map(|(filter, format)| (filter, RuleAction::Record(format))));
    actions.push(("f/#", RuleAction::Forward { node: "HQ.HUB", prefix: "p" }));
    let rules = actions
        .into_iter()
        .map(|(filter, action)| Rule::new(filter, action).expect("a valid rule"));
    machine.reboot();
    Gateway::start(machine, settings(rules.collect())).expect("the topics load")
}

/// Panics if a promise is broken.
pub fn check(input: &[u8]) {
    let Some((piece_bytes, stream)) = input.split_first() else { return };
    let mut machine = Machine::new("FIELD.WELL", Hardware::Disk(Disk::new(1, 64 * 1024, 32)), 1);
    equip(&mut machine);
    machine.database = Some(Database::default());
    let mut gateway = start(&mut machine);
    let mut bystander = Client::new(BYSTANDER, Version::V5);
    bystander.open(&mut gateway);
    bystander.subscribe("#", QoS::Level2);

    let id = gateway.accept();
    let mut answers = Vec::new();
    for piece in stream.chunks(8 * usize::from(*piece_bytes) + 5) {
        gateway.socket(id).input.extend_from_slice(piece);
        bystander.exchange(&mut gateway, usize::MAX);
        gateway.turn(&mut machine).expect("the storage works");
        answers.extend(gateway.socket(id).output.split());
    }
    let mut rest = &answers[..];
    while !rest.is_empty() {
        let frame =
            Frame::split(rest, usize::MAX).ok().flatten().expect("the node writes whole packets");
        rest = &rest[frame.bytes..];
    }
    gateway.cut(id);
    assert!(bystander.is_connected());

    bystander.cut(None);
    let mut gateway = start(&mut machine);
    bystander.open(&mut gateway);
    bystander.send(Packet::Pingreq);
    for _ in 0..4 {
        bystander.exchange(&mut gateway, usize::MAX);
        gateway.turn(&mut machine).expect("the storage works");
    }
    assert_eq!(bystander.answers.last(), Some(&Packet::Pingresp));
    machine.check_ledger();
}

/// What a client of each version sends, with each kind of packet and of payload.
pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |version| {
        let mut client = Client::new("c", version);
        let mut will =
            v5::LastWill::new(QoS::Level1, "f/w".try_into().expect("a topic"), "bye".into());
        will.properties.delay_interval = Some(1);
        client.connect.last_will = Some(will);
        client.connect.properties.topic_alias_max = Some(2);
        client.send(client.connect.clone());
        client.subscribe("+/#", QoS::Level2);
        client.subscribe("$share/g/n", QoS::Level1);
        client.publish("n", b"1.5", QoS::Level0, |packet| packet.retain = true);
        client.publish("j", br#"{"ts":1700000000.5,"a":[1,"x"]}"#, QoS::Level1, |_| {});
        client.publish("l", b"m,t=a v=1i 1700000000", QoS::Level1, |_| {});
        client.publish("spBv1.0/g/NBIRTH/e", &sparkplug::rebirth_request(1), QoS::Level0, |_| {});
        client.publish("f/a", b"", QoS::Level2, |packet| {
            packet.properties.message_expiry_interval = Some(9);
            packet.properties.correlation_data = Some(b"\xFF"[..].into());
            packet.properties.user_properties =
                vec![v5::UserProperty { name: "k".into(), value: "v".into() }];
        });
        // PUBREL, then PUBACK, PUBREC and PUBCOMP for what comes back, and PINGREQ.
        let answers = b"\x62\x02\0\x08\x40\x02\0\x02\x50\x02\0\x06\x70\x02\0\x06\xC0\0";
        let unsubscribe: &[u8] = if version == Version::V5 {
            b"\xA2\x06\0\x09\0\0\x01n"
        } else {
            b"\xA2\x05\0\x09\0\x01n"
        };
        [&[2], client.unsent(), answers, unsubscribe, b"\xE0\0"].concat()
    };
    let with_alias = b"\0\x10\x0D\0\x04MQTT\x05\x02\0\0\0\0\0\x30\x08\0\x01n\x03\x23\0\x011\x30\x07\0\0\x03\x23\0\x012";
    vec![seed(Version::V3), seed(Version::V5), with_alias.to_vec()]
}
