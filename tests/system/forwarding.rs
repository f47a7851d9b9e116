//! Nodes and the links between them.

use serde_json::Value;

use crate::history::{HUB, outage};
use crate::support::{Node, assert_fails, eventually, numbered_lines, postroad};

#[test]
fn a_hundred_thousand_messages_sent_before_the_peer_was_ever_up_arrive_after_a_restart() {
    let mut hub = Node::start("HQ.HUB", &[]);
    hub.run(&["queue", "create", "q"]);
    hub.kill();
    let mut well = Node::start("FIELD.WELL7", &["--peer", &hub.as_peer()]);
    // Nothing but the defaults.
    well.arguments.drain(2..4);
    well.restart();
    well.send_lines("HQ.HUB/q", &numbered_lines(0..100_000));
    well.restart();

    eventually("a call fails", || well.status()["peers"][0]["last_error"].is_string());
    let peer = &well.status()["peers"][0];
    assert_eq!(
        (&peer["name"], &peer["state"], &peer["backlog"]),
        (&"HQ.HUB".into(), &"down".into(), &100_000.into())
    );
    assert!(peer["oldest_ms"].is_u64() && peer["since_progress_ms"].is_null());

    hub.restart();
    assert_eq!(hub.receive("q", 100_000), numbered_lines(0..100_000));
    eventually("the backlog is gone", || well.status()["peers"][0]["backlog"] == 0);
    assert!(well.status()["peers"][0]["since_progress_ms"].is_u64());
    assert_eq!(hub.run(&["receive", "q", "--all"]), "");
}

#[test]
fn a_missing_remote_queue_gives_a_dead_letter_and_a_full_one_a_wait() {
    let hub = Node::start("HQ.HUB", &[]);
    let well = Node::start("FIELD.WELL7", &["--peer", &hub.as_peer()]);
    hub.run(&["queue", "create", "small", "--quota", "50"]);
    hub.run(&["queue", "create", "q"]);
    well.send_lines("HQ.HUB/small", &numbered_lines(0..20));
    well.run(&["send", "HQ.HUB/missing", "astray"]);
    well.run(&["send", "HQ.HUB/q", "not held up"]);
    assert_eq!(hub.receive("q", 1), "not held up\n");
    let dead: Value =
        serde_json::from_str(&well.run(&["receive", "system$;deadletter", "--json"])).unwrap();
    assert_eq!((&dead["body"], &dead["destination"]), (&"astray".into(), &"HQ.HUB/missing".into()));
    assert_eq!(dead["reason"], "the destination queue does not exist");
    assert_eq!(hub.receive("small", 20), numbered_lines(0..20));
}

#[test]
fn a_chain_relays_in_both_directions_through_a_gateway_that_is_killed() {
    let hub = Node::start("HQ.HUB", &["--route", "FIELD.WELL7=FIELD.GATE"]);
    let mut gate = Node::start("FIELD.GATE", &["--peer", &hub.as_peer()]);
    let well = Node::start("FIELD.WELL7", &["--peer", &gate.as_peer(), "--route", "*=FIELD.GATE"]);
    for node in [&hub, &well] {
        node.run(&["queue", "create", "q"]);
    }
    for round in 0..4 {
        let lines = numbered_lines(round * 5000..(round + 1) * 5000);
        hub.send_lines("FIELD.WELL7/q", &lines);
        well.send_lines("HQ.HUB/q", &lines);
        gate.restart();
    }
    assert_eq!(hub.receive("q", 20_000), numbered_lines(0..20_000));
    assert_eq!(well.receive("q", 20_000), numbered_lines(0..20_000));
}

#[test]
fn a_wiped_sender_is_reported_and_its_new_messages_arrive() {
    let hub = Node::start("HQ.HUB", &[]);
    let mut well = Node::start("FIELD.WELL7", &["--peer", &hub.as_peer()]);
    hub.run(&["queue", "create", "q"]);
    well.send_lines("HQ.HUB/q", &numbered_lines(0..10));
    hub.receive("q", 10);
    well.kill();
    let renamed = postroad(&[
        "serve",
        "--http",
        "off",
        "--listen",
        "127.0.0.1:0",
        "--name",
        "FIELD.OTHER",
        "--dir",
    ])
    .arg(well.folder())
    .output();
    assert_fails(renamed.unwrap(), 1, "another name");
    std::fs::remove_dir_all(well.folder()).unwrap();
    well.restart();
    well.send_lines("HQ.HUB/q", "new\n");
    assert_eq!(hub.receive("q", 1), "new\n");
    assert!(
        hub.run(&["status"]).contains("reset: FIELD.WELL7: its store was wiped")
            && hub.log().contains("was reset")
    );
}

#[test]
fn dialling_the_wrong_node_shows_in_status() {
    let hub = Node::start("HQ.HUB", &[]);
    let well = Node::start("FIELD.WELL7", &["--peer", &format!("HQ.HUBB={}", hub.address)]);
    eventually("it is refused", || well.run(&["status"]).contains("not the one that was dialled"));
}

#[test]
fn a_cap_on_a_peer_is_kept_across_a_restart() {
    let (_hub, mut well) = outage(&["PEER_BANDWIDTH=1KiB"]);
    let cap = |node: &Node| node.status()["peers"][0]["bandwidth"].as_u64();
    well.run(&["peer", "set", HUB, "--bandwidth", "2KiB/s"]);
    well.restart();
    assert_eq!(cap(&well), Some(2048));
    well.run(&["peer", "set", HUB, "--bandwidth", "none"]);
    assert_eq!(cap(&well), Some(1024));
}
