//! Transactions against a real node.

use std::io::Write;
use std::process::Stdio;

use postroad_client::{Client, ErrorKind, ReceiveOptions};

use crate::support::{Node, Running, assert_fails, eventually, numbered_lines};

const SEND: [&str; 5] = ["send", "q", "--transaction", "--lines", "-"];

#[test]
fn lines_are_sent_all_or_none_though_they_are_larger_than_the_log() {
    let mut node = Node::with_queue(&[]);
    let lines = format!("{}\n", "x".repeat(999)).repeat(20_000);
    for kill_the_node in [false, true] {
        let mut sender = Running(
            node.command(&SEND).stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap(),
        );
        sender.0.stdin.as_mut().unwrap().write_all(lines.as_bytes()).unwrap();
        eventually("it is open", || node.status()["transactions"] == 1);
        assert_eq!(node.queue("q")["messages"], 0);
        if kill_the_node {
            node.restart();
            drop(sender.0.stdin.take());
            assert_eq!(sender.0.wait().unwrap().code(), Some(1));
        }
        drop(sender);
        eventually("its space is back", || node.status()["store_bytes"].as_u64() <= Some(4 << 20));
        assert_eq!(
            (&node.status()["transactions"], &node.queue("q")["messages"]),
            (&0.into(), &0.into())
        );
    }
    assert!(node.feed(&SEND, lines.as_bytes()).status.success());
    node.restart();
    assert!(node.run(&["receive", "q", "--all"]) == lines);
}

#[test]
fn one_refused_line_sends_none() {
    let node = Node::with_queue(&[]);
    node.run(&["queue", "set", "q", "--quota-messages", "5"]);
    assert_fails(
        node.feed(&SEND, numbered_lines(0..6).as_bytes()),
        1,
        "0 messages accepted: q: the queue is at its quota",
    );
    assert!(node.feed(&SEND, numbered_lines(0..5).as_bytes()).status.success());
    assert_eq!(node.run(&["receive", "q", "--all"]), numbered_lines(0..5));
}

#[tokio::test]
async fn work_done_in_transactions_is_done_exactly_once_while_the_node_is_killed() {
    let mut node = Node::with_queue(&[]);
    node.run(&["queue", "create", "done"]);
    node.send_lines("q", &numbered_lines(0..3000));
    let mut client = Client::connect(&node.address).await.unwrap();
    let mut options = ReceiveOptions::default();
    options.count = 3;
    options.wait = Some(std::time::Duration::ZERO);
    let killer = std::thread::spawn(move || {
        for done in [300, 900, 1500, 2100] {
            eventually("some are done", || node.queue("done")["messages"].as_u64() >= Some(done));
            node.restart();
        }
        node
    });
    let mut committed = 0;
    for round in 0.. {
        let work = async {
            let mut transaction = client.transaction().await?;
            let jobs = transaction.receive("q", &options).await?;
            for job in &jobs {
                transaction.send("done", job.body()).await?;
            }
            if round % 10 == 0 {
                transaction.abort().await;
                return Ok(0);
            }
            transaction.commit().await.map(|()| jobs.len())
        };
        match work.await {
            Ok(jobs) => committed += jobs,
            Err(error) => assert_eq!(error.kind(), ErrorKind::Aborted, "{error}"),
        }
        assert!(round < 5000, "the client was told of {committed} commits");
        if committed == 3000 {
            break;
        }
    }
    assert_eq!(killer.join().unwrap().run(&["receive", "done", "--all"]), numbered_lines(0..3000));
}
