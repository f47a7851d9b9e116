//! Each mistake gets an error that names it, and the node carries on.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use postroad_client::wire::{self, Request};

use crate::support::{Node, assert_fails, numbered_lines, postroad, text};

#[test]
fn the_largest_message_round_trips_and_one_byte_more_is_refused_with_the_limit() {
    let hub = Node::start("HQ.HUB", &[]);
    let well = Node::start("FIELD.WELL7", &["--peer", &hub.as_peer()]);
    hub.run(&["queue", "create", "q"]);
    let limit = well.status()["message_bytes_max"].as_u64().unwrap() as usize;
    let large: Vec<u8> = (0..=limit).map(|at| (at % 251) as u8).collect();
    assert_fails(
        well.feed(&["send", "HQ.HUB/q", "--file", "-"], &large),
        1,
        &format!("limit of {limit} bytes"),
    );
    assert!(well.feed(&["send", "HQ.HUB/q", "--file", "-"], &large[..limit]).status.success());
    assert!(hub.attempt(&["receive", "q", "--raw", "--timeout", "120s"]).stdout == large[..limit]);
}

#[test]
fn a_refusal_midway_leaves_exactly_the_lines_that_it_says_were_accepted() {
    let node = Node::start("FIELD.WELL7", &["--set", "message_size_max=100"]);
    node.run(&["queue", "create", "q", "--quota", "95"]);
    let refused = node
        .feed(&["send", "q", "--lines", "-"], format!("{}x\n", numbered_lines(0..20)).as_bytes());
    assert_fails(
        refused,
        1,
        "10 messages accepted, then: q: the queue is at its quota of 95 bytes",
    );
    assert_eq!(node.run(&["receive", "q", "--all"]), numbered_lines(0..10));
    let refused = node.feed(
        &["send", "q", "--lines", "-"],
        format!("one\n{}\nthree\n", "x".repeat(101)).as_bytes(),
    );
    assert_fails(
        refused,
        1,
        "1 message accepted, then: a message of 101 bytes is larger than the node's limit of 100",
    );
    assert_eq!(node.run(&["receive", "q", "--all"]), "one\n");
}

#[test]
fn a_setting_from_a_newer_client_is_refused_and_not_ignored() {
    let node = Node::start("FIELD.WELL7", &[]);
    let mut requests = wire::MAGIC[..].into();
    let mut answers = Vec::new();
    wire::put(&mut requests, &Request::Hello { version: wire::VERSION, client: 1, token: "" }, &[]);
    for (queue, settings) in [("new", r#"{"sealed": true}"#), ("plain", "{}")] {
        let command =
            format!(r#"{{"command": "create", "queue": "{queue}", "settings": {settings}}}"#);
        wire::put(&mut requests, &Request::Command, command.as_bytes());
    }
    let mut stream = TcpStream::connect(&node.address).unwrap();
    stream.write_all(&requests).and(stream.shutdown(Shutdown::Write)).unwrap();
    stream.read_to_end(&mut answers).unwrap();
    assert!(String::from_utf8_lossy(&answers).contains("unknown field `sealed`"), "{answers:?}");
    node.run(&["queue", "show", "plain"]);
    assert_fails(node.attempt(&["queue", "show", "new"]), 1, "there is no queue");
}

#[test]
fn unknown_queues_and_malformed_addresses_are_named() {
    let node = Node::start("FIELD.WELL7", &[]);
    for arguments in
        [&["send", "ordrs", "x"][..], &["receive", "ordrs"], &["queue", "show", "ordrs"]]
    {
        assert_fails(node.attempt(arguments), 1, "there is no queue 'ordrs'");
    }
    assert_fails(node.attempt(&["send", "HUB/orders", "x"]), 2, "SITE.SERVICE");
    assert_fails(node.attempt(&["queue", "create", "HQ.HUB/orders"]), 1, "another node");
    assert_fails(
        node.attempt(&["send", "HQ.HUBB/orders", "x"]),
        0,
        "no peer or route for HQ.HUBB/orders",
    );
}

#[test]
fn a_malformed_configuration_is_named_by_line_and_starts_nothing() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("node.toml"), "name = \"A.B\"\nlisen = \"127.0.0.1:0\"\n")
        .unwrap();
    let serve = |more: &[&str]| {
        postroad(&["serve", "--http", "off", "--listen", "127.0.0.1:0"])
            .args(more)
            .current_dir(&folder)
            .output()
            .unwrap()
    };
    assert_fails(
        serve(&["--config", "node.toml"]),
        1,
        "line 2: unknown key 'lisen'; the nearest known key is listen",
    );
    assert_fails(serve(&["--peer", "HQ.HUB=hub"]), 2, "'hub' is not HOST:PORT");
    assert_fails(serve(&["--name", "well"]), 2, "SITE.SERVICE");
    assert!(!folder.path().join("postroad-data").exists());
    assert_fails(serve(&["--dir", "node.toml/data"]), 1, "cannot use node.toml/data");
}

#[test]
fn garbage_on_the_port_is_turned_away_and_the_node_carries_on() {
    let node = Node::start("FIELD.WELL7", &[]);
    let answer = |garbage: &[u8]| {
        let mut stream = TcpStream::connect(&node.address).unwrap();
        let mut answer = Vec::new();
        stream.write_all(garbage).unwrap();
        stream.read_to_end(&mut answer).unwrap();
        text(&answer)
    };
    assert!(answer(b"GET / HTTP/1.1\r\n\r\n").contains("only Postroad's own protocol"));
    assert!(answer(b"POSTROAD\xff\xff\xff\xff").contains("larger than the limit"));
    assert!(answer(b"POSTROAD\x02\0\0\0\xee\xee").contains("malformed"));
    assert_eq!(answer(b"\xb7 starts like a link"), "");
    assert!(node.log().contains("not Postroad's link protocol"));
    node.run(&["queue", "create", "q"]);
}
