//! Topics from the command line, the Rust client and STOMP. `clients/` has those of MQTT.

use std::time::Duration;

use postroad_client::{Client, ErrorKind, PublishOptions, ReceiveOptions};

use crate::stomp::{Stomp, body, header};
use crate::support::{Node, assert_fails, block_on, eventually, numbered_lines};

fn gather(node: &Node, session: &str, filter: &str) {
    node.run(&["subscribe", filter, "--session", session, "--count", "0"]);
}

fn take(node: &Node, session: &str, filter: &str, count: usize) -> String {
    node.run(&[
        "subscribe",
        filter,
        "--session",
        session,
        "--timeout",
        "120s",
        "--count",
        &count.to_string(),
    ])
}

#[test]
fn the_rust_client_publishes_and_subscribes_and_notices_when_a_clean_session_has_gone() {
    let mut node = Node::start("HQ.HUB", &[]);
    block_on(async {
        let mut client = Client::connect(&node.address).await.unwrap();
        let mut retained = PublishOptions::default();
        retained.retain = true;
        client.publish_with("plant/mode", b"auto", &retained).await.unwrap();
        let clean = client.subscribe(&["plant/#", "+/mode"]).await.unwrap();
        let lasting = client.subscribe_as("panel", &["plant/speed"]).await.unwrap();
        let mut publisher = client.publisher("plant/speed", &PublishOptions::default());
        for speed in ["1", "2"] {
            publisher.send(speed.as_bytes()).await.unwrap();
        }
        publisher.flush().await.unwrap();
        drop(publisher);

        let mut options = ReceiveOptions::default();
        options.count = 9;
        options.wait = Some(Duration::ZERO);
        let messages = client.receive(clean.address(), &options).await.unwrap();
        let last_two: Vec<_> =
            messages.iter().rev().take(2).map(|one| (one.topic(), one.is_retained())).collect();
        assert_eq!(last_two, [(Some("plant/speed"), false); 2]);
        assert!(messages[0].is_retained() && messages[0].body() == b"auto");

        node.kill();
        node.restart();
        assert_eq!(
            client.receive(clean.address(), &options).await.unwrap_err().kind(),
            ErrorKind::NotFound
        );
        let messages = client.receive(lasting.address(), &options).await.unwrap();
        client.acknowledge(&messages[..1]).await.unwrap();
        assert_eq!(client.delete_session("panel", None).await.unwrap(), 1);
        assert_eq!(client.sessions().await.unwrap(), []);
    });
}

#[test]
fn a_transaction_and_an_idempotency_key_publish_once_and_in_order() {
    let node = Node::start("HQ.HUB", &[]);
    gather(&node, "s", "t");
    let lines = numbered_lines(0..3000);
    assert!(
        node.feed(&["publish", "t", "--lines", "-", "--transaction"], lines.as_bytes())
            .status
            .success()
    );
    for _ in 0..2 {
        node.run(&["publish", "t", "keyed", "--idempotency-key", "k"]);
    }
    node.run(&["publish", "t", "plain"]);
    assert_eq!(take(&node, "s", "t", 3002), lines + "keyed\nplain\n");
    assert_fails(node.attempt(&["publish", "a/#", "x"]), 2, "not a topic");
    assert_fails(node.attempt(&["subscribe", "a#"]), 2, "not a filter");
    assert_fails(node.attempt(&["subscribe", "t", "--timeout", "10ms"]), 3, "timed out");
}

#[test]
fn a_backup_has_the_sessions_and_the_retained_publications() {
    let node = Node::start("HQ.HUB", &[]);
    gather(&node, "s", "t");
    node.run(&["publish", "t", "kept", "--retain"]);
    let backup = node.beside("backup");
    node.run(&["backup", &backup]);
    let mut restored = Node::new("HQ.HUB", &[]);
    let folder = restored.folder().display().to_string();
    let restore = ["restore", &backup, &folder];
    assert!(crate::support::postroad(&restore).output().unwrap().status.success());
    assert!(crate::support::postroad(&["verify", &folder]).output().unwrap().status.success());
    restored.restart();
    assert_eq!(take(&restored, "s", "t", 1), "kept\n");
    assert_eq!(restored.run(&["subscribe", "#", "--count", "1", "-v"]), "t kept\n");
}

#[test]
fn a_peer_that_is_given_some_topics_can_publish_to_no_other() {
    let hub = Node::start("HQ.HUB", &[]);
    let well = Node::start("FIELD.WELL7", &["--set", "topics.#.node=HQ.HUB"]);
    let allow = "send:*,publish:well7/#";
    let invitation =
        hub.run(&["peer", "invite", "FIELD.WELL7", "--address", &hub.address, "--allow", allow]);
    assert!(well.feed(&["peer", "join", "-"], invitation.as_bytes()).status.success());
    gather(&hub, "s", "#");
    well.run(&["publish", "well8/valve", "forged"]);
    well.run(&["publish", "well7/valve", "open"]);
    assert_eq!(take(&hub, "s", "#", 1), "open\n");
    assert!(
        hub.run(&["browse", "system$;deadletter"])
            .contains("lacks the permission publish:well8/valve")
    );
}

#[test]
fn a_durable_subscription_of_stomp_lasts_until_it_is_named_in_an_unsubscribe() {
    let node = Node::start("HQ.HUB", &["--stomp", "127.0.0.1:0"]);
    let sessions = || node.run(&["session", "list"]).lines().count() - 1;
    let subscribe =
        "SUBSCRIBE\nid:1\ndestination:/topic/a/+\nack:client\ndurable-subscription-name:d\n\n";
    let mut stomp = Stomp::connect(&node, "");
    stomp.done(subscribe);
    stomp.done("SUBSCRIBE\nid:2\ndestination:/topic/b\n\n");
    assert_eq!(sessions(), 2);
    drop(stomp);
    eventually("the temporary session ends", || sessions() == 1);

    let mut stomp = Stomp::connect(&node, "");
    stomp.done("SEND\ndestination:/topic/a/b\nretain:true\n\nwaits");
    stomp.say(subscribe);
    let message = stomp.hear();
    assert_eq!((header(&message, "destination"), body(&message)), ("/topic/a/b", "waits"));
    stomp.done("UNSUBSCRIBE\nid:1\ndurable-subscription-name:d\n\n");
    assert_eq!(sessions(), 0);
    stomp.say("SUBSCRIBE\nid:3\ndestination:/topic/#\n\n");
    assert_eq!(header(&stomp.hear(), "retain"), "true");
}

#[test]
fn a_hub_whose_rule_is_held_up_leaves_the_rest_at_the_site_and_drops_none() {
    let limits = ["NODE_QUOTA_MESSAGES=20", "NODE_OVERFLOW=drop-oldest", "topics.t.queue=q"];
    let hub = Node::start("HQ.HUB", &limits.map(|setting| ["--set", setting]).concat());
    hub.run(&["queue", "set", "q", "--quota-messages", "5"]);
    let peer = format!("HQ.HUB={}", hub.address);
    let well = Node::start("FIELD.WELL7", &["--peer", &peer, "--set", "topics.t.node=HQ.HUB"]);
    let lines = numbered_lines(0..40);
    assert!(well.feed(&["publish", "t", "--lines", "-"], lines.as_bytes()).status.success());
    eventually("it is held up", || hub.run(&["status"]).contains("wait to be published here: 5"));
    assert_eq!(hub.receive("q", 40), lines);
}

#[test]
fn a_rule_whose_pattern_matches_no_node_refuses_the_publisher() {
    let hub = Node::start("HQ.HUB", &["--set", "topics.commands/#.node=FIELD.*"]);
    assert_fails(hub.attempt(&["publish", "commands/valve", "open"]), 1, "matches no other node");
}

#[test]
fn a_payload_that_is_sent_again_with_no_rule_to_record_it_stays_a_dead_letter() {
    let node = Node::start("HQ.HUB", &[]);
    node.run(&["config", "set", "topics.t.history=number"]);
    node.run(&["publish", "t", "zork"]);
    node.run(&["config", "set", "topics.t=off"]);
    node.run(&["resend", "--contains", "zork"]);
    eventually("it is back", || {
        node.run(&["browse", "system$;deadletter"]).contains("no rule records its topic")
    });
}
