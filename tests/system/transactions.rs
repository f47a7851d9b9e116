//! Transactions against a real node.

use std::io::Write;
use std::process::Stdio;

use postroad_client::{Client, ErrorKind, ReceiveOptions};
use serde_json::json;

use crate::http::Http;
use crate::stomp::{Stomp, header};
use crate::support::{Node, Running, assert_fails, block_on, eventually, numbered_lines};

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

#[test]
fn every_protocol_shows_a_transaction_at_the_far_end_and_no_sender_can_forge_one() {
    let hub = Node::start("HQ.HUB", &["--stomp", "127.0.0.1:0", "--http", "127.0.0.1:0"]);
    hub.run(&["queue", "create", "q"]);
    let site = Node::with_queue(&["--peer", &hub.as_peer()]);
    let id = block_on(async {
        let mut client = Client::connect(&site.address).await.unwrap();
        let mut transaction = client.transaction().await.unwrap();
        for queue in ["HQ.HUB/q", "q", "HQ.HUB/q", "HQ.HUB/q"] {
            transaction.send(queue, b"part").await.unwrap();
        }
        transaction.commit().await.unwrap();
        let messages = client.receive("q", &ReceiveOptions::default()).await.unwrap();
        let stamp = messages[0].transaction().unwrap();
        assert_eq!((stamp.is_first, stamp.is_last, stamp.messages), (true, true, 4));
        stamp.id.to_string()
    });
    let forged = ["--header", "sent-in-transaction=1", "--header", "last-in-transaction=true"];
    site.run(&[&["send", "HQ.HUB/q", "plain"][..], &forged].concat());
    eventually("all have crossed", || hub.queue("q")["messages"] == 4);

    let ends = [(true, false), (false, false), (false, true)];
    let stamps =
        ends.map(|(first, last)| json!({ "id": id, "first": first, "last": last, "messages": 4 }));
    let over_http = Http::of(&hub).ok("GET /v1/queues/q/messages", "");
    for messages in [
        &hub.objects(&["browse", "q"]),
        &hub.objects(&["receive", "q", "--peek", "--all"]),
        over_http["messages"].as_array().unwrap(),
    ] {
        let shown: Vec<_> = messages.iter().map(|message| message.get("transaction")).collect();
        assert_eq!(shown, [Some(&stamps[0]), Some(&stamps[1]), Some(&stamps[2]), None]);
        assert!(messages[0]["body"] == "part" && messages[0]["headers"] == json!({}));
    }
    let table = hub.run(&["browse", "q"]);
    assert!(table.contains(&format!("part (last in transaction {id}, of 4 messages)")), "{table}");

    let mut stomp = Stomp::connect(&hub, "");
    stomp.done("SUBSCRIBE\nid:s\ndestination:/queue/q\n\n");
    for (first, last) in ends {
        let frame = stomp.hear();
        let names =
            ["sent", "first", "last", "messages"].map(|word| format!("{word}-in-transaction"));
        let expected = [&id, &first.to_string(), &last.to_string(), "4"];
        assert_eq!(names.map(|name| header(&frame, &name)), expected);
    }
    let plain = stomp.hear();
    assert!(plain.ends_with("plain") && !plain.contains("in-transaction"), "{plain}");
}

#[test]
fn a_message_of_the_largest_size_crosses_a_link_with_its_stamp() {
    let hub = Node::start("HQ.HUB", &[]);
    hub.run(&["queue", "create", "q"]);
    let site = Node::with_queue(&["--peer", &hub.as_peer()]);
    block_on(async {
        let mut client = Client::connect(&site.address).await.unwrap();
        let body = vec![b'x'; client.body_bytes_max()];
        let mut transaction = client.transaction().await.unwrap();
        transaction.send("HQ.HUB/q", &body).await.unwrap();
        transaction.commit().await.unwrap();
        eventually("it has crossed", || hub.queue("q")["messages"] == 1);
        let mut client = Client::connect(&hub.address).await.unwrap();
        let messages = client.receive("q", &ReceiveOptions::default()).await.unwrap();
        assert!(messages[0].body() == body && messages[0].transaction().is_some());
    });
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
