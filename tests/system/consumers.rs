//! What consumers are given after restarts and failures, and what `resend` gives them again.

use postroad_client::{Client, ReceiveOptions};
use serde_json::{Value, json};

use crate::http::{FLAGS, Http};
use crate::support::{Node, assert_fails, block_on, eventually, numbered_lines};

const DEAD_LETTERS: &str = "system$;deadletter";

fn flagged(node: &Node) -> usize {
    let messages = node.objects(&["browse", "q"]);
    let is_flagged = |message: &&Value| message["may_be_repeat"] == true;
    let count = messages.iter().take_while(is_flagged).count();
    assert_eq!(messages.iter().filter(is_flagged).count(), count);
    count
}

/// A node with a backlog, of which the first three are out with a consumer.
fn with_three_out() -> Node {
    let node = Node::with_queue(&FLAGS);
    node.send_lines("q", &numbered_lines(0..5000));
    let out = Http::of(&node).ok("POST /v1/queues/q/receive?count=3&lease=1h", "");
    assert_eq!(out["messages"][2]["may_be_repeat"], false);
    node
}

#[cfg(unix)]
#[test]
fn after_a_clean_stop_just_what_was_out_may_be_a_repeat() {
    let mut node = with_three_out();
    node.stop();
    node.restart();
    assert_eq!(flagged(&node), 3);
}

#[test]
fn after_a_kill_what_was_out_may_be_a_repeat_and_at_most_a_batch_more() {
    let mut node = with_three_out();
    node.restart();
    assert!((3..=2003).contains(&flagged(&node)));
}

#[test]
fn a_worker_that_takes_ten_and_dies_on_one_loses_only_that_one() {
    for poison in ["reading 0", "reading 6"] {
        let node = Node::with_queue(&[]);
        node.run(&["queue", "set", "q", "--max-deliveries", "3"]);
        node.send_lines("q", &numbered_lines(0..25));
        let mut options = ReceiveOptions::default();
        options.count = 10;
        let mut done = String::new();
        while node.queue("q")["messages"] != 0 {
            block_on(async {
                let mut worker = Client::connect(&node.address).await.unwrap();
                let batch = worker.receive("q", &options).await.unwrap();
                if batch.iter().all(|message| message.body() != poison.as_bytes()) {
                    worker.acknowledge(&batch).await.unwrap();
                    done.extend(
                        batch.iter().map(|message| crate::support::text(message.body()) + "\n"),
                    );
                }
            });
            eventually("the worker has gone", || node.queue("q")["leased"] == 0);
        }
        let poison = format!("{poison}\n");
        assert_eq!(node.run(&["receive", DEAD_LETTERS, "--all"]), poison);
        assert_eq!(done, numbered_lines(0..25).replace(&poison, ""));
    }
}

#[test]
fn resend_leaves_expired_messages_until_they_are_asked_for() {
    let node = Node::with_queue(&FLAGS);
    node.run(&["queue", "set", "q", "--max-deliveries", "1"]);
    node.run(&["send", "q", "close valve", "--ttl", "1h"]);
    Http::of(&node).ok("POST /v1/queues/q/receive?lease=1ms", "");
    node.run(&["send", "q", "open valve", "--ttl", "1ms"]);
    eventually("both are dead letters", || node.queue(DEAD_LETTERS)["messages"] == 2);

    let said = node.run(&["resend"]);
    assert!(said.starts_with("sent 1 message again\n1 message stayed, out of time"), "{said}");
    let back = node.objects(&["receive", "q", "--all"]);
    assert_eq!((back.len(), &back[0]["body"]), (1, &json!("close valve")));
    assert!((1..3_600_000).contains(&back[0]["ttl_ms"].as_u64().unwrap()));
    assert_eq!(back[0]["may_be_repeat"], true);

    let stale = node.objects(&["browse", DEAD_LETTERS]);
    let id = stale[0]["id"].as_str().unwrap();
    assert_fails(node.attempt(&["resend", "--id", id]), 1, "add --expired");
    assert!(node.run(&["move", DEAD_LETTERS, "q"]).starts_with("moved 0 messages"));
    assert_eq!(node.run(&["resend", "--expired"]), "sent 1 message again\n");
    let back = node.objects(&["receive", "q"]);
    assert_eq!((&back[0]["body"], &back[0]["ttl_ms"]), (&json!("open valve"), &Value::Null));
}

#[test]
fn dead_letters_are_chosen_by_their_reason_over_http_too() {
    let node = Node::with_queue(&FLAGS);
    let http = Http::of(&node);
    let path = "POST /v1/queues/system$;deadletter/move";
    for (query, moved) in
        [("?reason=expired", 1), ("?expired=true", 1), ("?reason=quota", 0), ("", 0)]
    {
        node.run(&["queue", "purge", DEAD_LETTERS]);
        node.run(&["send", "q", "open valve", "--ttl", "1ms"]);
        eventually("it expires", || node.queue(DEAD_LETTERS)["messages"] == 1);
        assert_eq!(http.ok(&format!("{path}{query}"), "")["moved"], moved, "{query}");
    }
    assert_eq!(http.call(&format!("{path}?reason=late"), &[], b"").0, 400);
    assert_fails(node.attempt(&["resend", "--reason", "late"]), 2, "too-many-deliveries");
}
