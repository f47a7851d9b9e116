//! Full relays, and what a node says of a peer that is not getting through.

use serde_json::Value;

use crate::support::{Node, eventually, text};

fn peer(node: &Node, name: &str) -> Value {
    let status = node.status();
    status["peers"].as_array().unwrap().iter().find(|peer| peer["name"] == name).unwrap().clone()
}

/// Sends lines of a kilobyte until the node refuses, and returns those that it took.
fn fill(node: &Node, to: &str) -> String {
    let line = |number: u64| format!("{number:01000}\n");
    let lines: String = (0..10_000).map(line).collect();
    assert!(!node.feed(&["send", to, "--lines", "-"], lines.as_bytes()).status.success());
    (0..node.queue(to)["messages"].as_u64().unwrap()).map(line).collect()
}

fn dial(caller: &mut Node, peer: String) {
    caller.arguments.extend(["--peer".to_owned(), peer]);
    caller.restart();
}

#[test]
fn two_relays_full_of_messages_for_nodes_beyond_each_other_drain() {
    for limit in ["STORE_SIZE=8MiB", "NODE_QUOTA_MESSAGES=200", "PEER_QUOTA=200KiB"] {
        let ends = ["WEST.END", "EAST.END"].map(|name| Node::start(name, &[]));
        let names = ["WEST.RELAY", "EAST.RELAY"];
        let mut relays = [0, 1].map(|at| {
            ends[at].run(&["queue", "create", "q"]);
            let route = format!("*={}", names[1 - at]);
            let flags = ["--set", limit, "--route", &route, "--peer", &ends[at].as_peer()];
            Node::start(names[at], &flags)
        });
        let sent = [0, 1].map(|at| fill(&relays[at], &format!("{}/q", ends[1 - at].name())));
        let east = relays[1].as_peer();
        dial(&mut relays[0], east);
        for at in 0..2 {
            let count = sent[at].lines().count();
            assert!(count > 100 && ends[1 - at].receive("q", count) == sent[at], "{limit}");
        }
    }
}

#[test]
fn a_cycle_of_three_full_relays_fails_the_check_of_health_and_is_named() {
    let names = ["A.RELAY", "B.RELAY", "C.RELAY"];
    let mut relays = [0, 1, 2].map(|at| {
        let next = names[(at + 1) % 3];
        let last = names[(at + 2) % 3];
        let route = format!("{last}={next}");
        let relay = Node::start(names[at], &["--set", "NODE_QUOTA_MESSAGES=20", "--route", &route]);
        fill(&relay, &format!("{last}/q"));
        relay
    });
    for at in 0..3 {
        let next = relays[(at + 1) % 3].as_peer();
        dial(&mut relays[at], next);
    }
    for relay in &relays {
        eventually("it names the cycle", || {
            let output = relay.attempt(&["health"]);
            !output.status.success() && text(&output.stdout).contains("a cycle of 3 full nodes")
        });
    }
}

#[test]
fn the_last_error_has_an_age_and_goes_when_the_peer_is_back() {
    let mut hub = Node::start("HQ.HUB", &[]);
    hub.kill();
    let well = Node::start("FIELD.WELL7", &["--peer", &hub.as_peer()]);
    eventually("a call fails", || peer(&well, "HQ.HUB")["last_error"].is_string());
    let table = well.run(&["peer", "list"]);
    hub.restart();
    eventually("it is up", || peer(&well, "HQ.HUB")["state"] == "up");
    assert_eq!(peer(&well, "HQ.HUB")["last_error"], Value::Null);
    assert!(table.contains("cannot reach") && table.contains(" ago)"), "{table}");
    hub.kill();
    eventually("it is missed", || peer(&well, "HQ.HUB")["last_error_ms"].is_u64());
}
