//! Other clients are served in the middle of one client's long job.

use std::pin::pin;
use std::process::Stdio;

use futures_util::future::{join_all, select};
use postroad_client::{Client, ReceiveOptions, SendOptions};

use crate::support::{Node, Running, block_on, numbered_lines};

const MANY: usize = 300_000;

/// Runs `job`, which puts [`MANY`] messages in `queue`, and meanwhile sends to `q` one at a time.
/// Returns how many sends were made and answered while the job was part-way.
fn sends_during(node: &Node, job: &[&str], queue: &str) -> usize {
    let mut job = Running(node.command(job).stdout(Stdio::null()).spawn().unwrap());
    block_on(async {
        let mut client = Client::connect(&node.address).await.unwrap();
        let mut sends = 0;
        let mut sends_part_way = 0;
        while job.0.try_wait().unwrap().is_none() {
            let queues = client.status().await.unwrap().queues;
            let held = queues.iter().find(|info| info.name == queue).unwrap().messages as usize;
            if (1..MANY).contains(&held) {
                sends_part_way = sends;
                client.send("q", b"meanwhile").await.unwrap();
                sends += 1;
            }
        }
        assert!(job.0.wait().unwrap().success());
        sends_part_way
    })
}

#[test]
fn a_sender_carries_on_during_a_large_commit_and_its_messages_come_after_that() {
    let node = Node::with_queue(&[]);
    let path = node.beside("lines");
    let lines = numbered_lines(0..MANY);
    std::fs::write(&path, &lines).unwrap();
    let sends = sends_during(&node, &["send", "q", "--transaction", "--lines", &path], "q");
    assert!(sends > 0);
    let all = node.run(&["receive", "q", "--all"]);
    let rest = all.strip_prefix(&lines).expect("the transaction comes first, and whole");
    assert!(rest.lines().count() > sends && rest.lines().all(|line| line == "meanwhile"));
}

#[test]
fn a_sender_carries_on_while_a_peer_with_a_large_backlog_is_removed() {
    let node = Node::with_queue(&[]);
    node.send_lines("SHIP.SUNK/q", &numbered_lines(0..MANY));
    assert!(sends_during(&node, &["peer", "remove", "SHIP.SUNK"], "system$;deadletter") > 0);
    assert_eq!(node.queue("system$;deadletter")["messages"], MANY);
}

#[test]
fn a_sender_carries_on_while_many_receivers_search_a_backlog() {
    const RECEIVERS: usize = 200;
    let node = Node::with_queue(&[]);
    // A single receiver would get through this in one turn of the node.
    node.send_lines("q", &numbered_lines(0..4000));
    let sends = block_on(async {
        let mut sender = Client::connect(&node.address).await.unwrap();
        let mut receivers = vec![];
        for number in 0..RECEIVERS {
            let mut options = SendOptions::default();
            options.correlation_id = number.to_string();
            sender.send_with("q", b"reply", &options).await.unwrap();
            receivers.push(Client::connect(&node.address).await.unwrap());
        }
        let replies = join_all(receivers.iter_mut().enumerate().map(async |(number, client)| {
            let mut options = ReceiveOptions::default();
            options.correlation_id = Some(number.to_string());
            client.receive("q", &options).await.unwrap();
        }));
        let mut sends = 0;
        let send = async {
            loop {
                sender.send("q", b"meanwhile").await.unwrap();
                sends += 1;
            }
        };
        select(pin!(replies), pin!(send)).await;
        sends
    });
    assert!(sends >= 20, "the searches let only {sends} sends in");
}
