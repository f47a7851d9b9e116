//! Properties, browsing, journals, quotas and peers, from the command line and the client.

use postroad_client::{Client, Cursor, ErrorKind, ReceiveOptions, SendOptions};
use serde_json::json;

use crate::support::{Node, assert_fails, eventually, numbered_lines, text};

const DEAD_LETTERS: &str = "system$;deadletter";

fn hub_and_well() -> (Node, Node) {
    let hub = Node::start("HQ.HUB", &[]);
    hub.run(&["queue", "create", "orders", "--journal"]);
    let well = Node::with_queue(&["--peer", &hub.as_peer()]);
    (hub, well)
}

#[test]
fn a_message_carries_its_properties_to_another_node_which_answers_with_notices() {
    let (hub, well) = hub_and_well();
    let flags = "--label süd --priority 5 --correlation-id c1 --reply-to q --header a=1 --header a=2 --ttl 1h --journal --notify q --json";
    let sent = well.run(
        &["send", "HQ.HUB/orders", "two pallets"]
            .into_iter()
            .chain(flags.split(' '))
            .collect::<Vec<_>>(),
    );
    let id = serde_json::from_str::<serde_json::Value>(&sent).unwrap()["id"].clone();
    let message = hub.objects(&["receive", "orders", "--timeout", "120s"]).remove(0);
    let expected = json!({
        "id": id, "label": "süd", "priority": 5, "correlation_id": "c1", "reply_to": "FIELD.WELL7/q",
        "headers": { "a": ["1", "2"] }, "sender": "FIELD.WELL7", "deliveries": 1, "body": "two pallets",
    });
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(key, value)| assert_eq!(&message[key], value, "{key}"));
    assert!(
        message["sent"].is_string() && message["arrived"].is_string() && message["ttl_ms"].is_u64()
    );

    let notices = well.objects(&["receive", "q", "--count", "2", "--timeout", "120s"]);
    assert!(notices.iter().all(|notice| notice["correlation_id"] == id));
    assert_eq!([&notices[0]["notice"], &notices[1]["notice"]], ["arrived", "received"]);
    assert_eq!(hub.receive("orders;journal", 1), "two pallets\n");
    assert_eq!(well.receive("system$;journal", 1), "two pallets\n");
    assert!(hub.files().iter().any(|name| name.starts_with('j')));
}

#[test]
fn messages_are_peeked_browsed_and_taken_by_id_or_correlation_id() {
    let node = Node::with_queue(&[]);
    node.send_lines("q", &numbered_lines(0..20_000));
    node.run(&["send", "q", "answer\u{1b}[2J", "--correlation-id", "wanted"]);
    assert_eq!(node.run(&["receive", "q", "--peek", "--count", "2"]), numbered_lines(0..2));
    let listed = node.objects(&["browse", "q"]);
    assert_eq!(listed.len(), 20_001);
    assert!(
        node.run(&["browse", "q", "--correlation-id", "wanted"]).ends_with("answer\\u{1b}[2J\n")
    );

    let id = listed[15_000]["id"].as_str().unwrap();
    assert_eq!(node.run(&["receive", "q", "--id", id]), "reading 15000\n");
    assert_fails(node.attempt(&["receive", "q", "--id", id]), 3, "has no message");
    assert_eq!(
        node.run(&["receive", "q", "--correlation-id", "wanted", "--raw"]),
        "answer\u{1b}[2J"
    );
    assert_eq!(
        node.run(&["receive", "q", "--all"]),
        numbered_lines(0..15_000) + &numbered_lines(15_001..20_000)
    );
}

#[test]
fn express_messages_spill_only_beyond_their_memory_and_are_forwarded() {
    let hub = Node::start("HQ.HUB", &[]);
    let lines = format!("{}\n", "x".repeat(1000)).repeat(3000);
    hub.run(&["queue", "create", "orders"]);
    let mut well = Node::with_queue(&["--peer", &hub.as_peer(), "--set", "EXPRESS_MEMORY=4MiB"]);
    let send = |node: &Node, to| {
        assert!(
            node.feed(&["send", to, "--express", "--lines", "-"], lines.as_bytes())
                .status
                .success()
        )
    };
    let has_spilt = |node: &Node| node.files().iter().any(|name| name.starts_with('r'));
    send(&well, "q");
    assert!(!has_spilt(&well));
    send(&well, "q");
    assert!(has_spilt(&well));
    send(&well, "HQ.HUB/orders");
    assert!(
        hub.receive("orders", 3000) == lines
            && !hub.files().iter().any(|name| name.ends_with(".mq"))
    );
    well.restart();
    assert!(well.queue("q")["messages"] == 0 && !has_spilt(&well));
}

#[test]
fn each_refusal_names_its_quota_and_status_shows_the_ledger_across_a_kill() {
    let mut node = Node::with_queue(&["--set", "NODE_QUOTA_MESSAGES=12", "--set", "PEER_QUOTA=10"]);
    let send = |node: &Node, to| {
        node.feed(&["send", to, "--lines", "-"], numbered_lines(0..10).as_bytes())
    };
    node.run(&["queue", "set", "q", "--quota-messages", "4"]);
    assert_fails(send(&node, "q"), 1, "the queue is at its quota of 4 messages");
    assert_fails(send(&node, "HQ.HUB/q"), 1, "the next node is at its quota of 10 bytes");
    node.run(&["queue", "set", "q", "--overflow", "drop-oldest"]);
    node.send_lines("q", &numbered_lines(0..10));
    node.run(&["queue", "create", "other"]);
    assert_fails(send(&node, "other"), 1, "the node is at its quota of 12 messages");
    assert_eq!(node.receive("q", 1), "reading 6\n");
    node.run(&["queue", "purge", "other"]);
    node.restart();
    let ledger = "22 accepted = 1 delivered + 4 queued + 0 expired + 10 dropped + 7 purged + 0 dead-lettered + 0 in doubt";
    assert!(node.run(&["status"]).contains(ledger), "{}", node.run(&["status"]));
}

#[test]
fn dead_letters_are_sent_again_or_moved_with_one_command() {
    let (hub, well) = hub_and_well();
    well.send_lines("HQ.HUB/later", &numbered_lines(0..10_000));
    eventually("they are dead letters", || well.queue(DEAD_LETTERS)["messages"] == 10_000);
    assert_eq!(well.run(&["move", DEAD_LETTERS, "q", "--count", "3"]), "moved 3 messages to q\n");
    hub.run(&["queue", "create", "later"]);
    assert_eq!(well.run(&["resend"]), "sent 9997 messages again\n");
    assert_eq!(well.receive("q", 3) + &hub.receive("later", 9997), numbered_lines(0..10_000));
    assert_fails(well.attempt(&["move", "q", "q"]), 1, "the same queue");
}

#[test]
fn a_peer_is_paused_browsed_resumed_purged_and_removed() {
    let (hub, mut well) = hub_and_well();
    well.run(&["peer", "pause", "hq.hub"]);
    well.send_lines("HQ.HUB/orders", &numbered_lines(0..3));
    well.restart();
    assert!(well.run(&["peer", "list"]).contains("paused"));
    assert_eq!(well.objects(&["browse", "HQ.HUB/orders"]).len(), 3);
    assert_eq!(well.run(&["peer", "purge", "HQ.HUB"]), "purged 3 messages for HQ.HUB\n");
    well.run(&["send", "HQ.HUB/orders", "after"]);
    well.run(&["peer", "resume", "HQ.HUB"]);
    assert_eq!(hub.receive("orders", 1), "after\n");

    eventually("it is acknowledged", || well.queue("HQ.HUB/orders")["messages"] == 0);
    well.run(&["peer", "pause", "HQ.HUB"]);
    well.run(&["send", "HQ.HUB/orders", "stranded"]);
    well.run(&["peer", "remove", "HQ.HUB"]);
    assert_eq!(well.status()["peers"], json!([]));
    assert!(text(&well.attempt(&["receive", DEAD_LETTERS]).stderr).contains("was removed"));
    assert_fails(well.attempt(&["peer", "pause", "HQ.HUB"]), 1, "there is no peer HQ.HUB");
}

#[tokio::test]
async fn a_request_finds_its_own_answer_and_a_poison_message_dies() {
    let node = Node::with_queue(&[]);
    node.run(&["queue", "create", "answers", "--max-deliveries", "2", "--retry-delay", "50ms"]);
    let mut asker = Client::connect(&node.address).await.unwrap();
    let mut server = Client::connect(&node.address).await.unwrap();
    let mut asking = SendOptions::default();
    let mut waiting = ReceiveOptions::default();
    asking.reply_to = "answers".to_owned();
    waiting.correlation_id =
        Some(asker.send_with("q", b"question", &asking).await.unwrap().to_string());
    let answer = async {
        let request = server.receive("q", &ReceiveOptions::default()).await.unwrap().remove(0);
        let to = request.attributes().reply_to;
        let mut options = SendOptions::default();
        let mut pipeline = server.pipeline(to, &options);
        pipeline.send(b"another's").await.unwrap();
        options.correlation_id = request.id().to_string();
        pipeline.switch(to, &options).await.unwrap();
        pipeline.send(b"answer").await.unwrap();
        pipeline.flush().await.unwrap();
    };
    let (answers, ()) = tokio::join!(asker.receive("answers", &waiting), answer);
    let answers = answers.unwrap();
    assert_eq!(answers[0].body(), b"answer");
    asker.release(&answers).await.unwrap();
    let again = asker.receive("answers", &waiting).await.unwrap();
    assert_eq!((again[0].deliveries(), again[0].may_be_repeat()), (2, true));
    asker.release(&again).await.unwrap();
    let dead =
        asker.peek(DEAD_LETTERS, &mut Cursor::default(), &ReceiveOptions::default()).await.unwrap();
    assert_eq!(dead[0].id(), answers[0].id());

    asking.label = "x".repeat(251);
    assert_eq!(asker.send_with("q", b"", &asking).await.unwrap_err().kind(), ErrorKind::Invalid);
}

#[tokio::test]
async fn a_pipeline_that_changes_its_address_doubles_nothing_across_kills() {
    let mut node = Node::with_queue(&[]);
    node.run(&["queue", "create", "other"]);
    let mut client = Client::connect(&node.address).await.unwrap();
    let options = SendOptions::default();
    let mut pipeline = client.pipeline("q", &options);
    let mut expected = [vec![], vec![]];
    for number in 0..9000 {
        let which = number / 700 % 2;
        pipeline.switch(["q", "other"][which], &options).await.unwrap();
        expected[which].push(json!(pipeline.send(b"x").await.unwrap().to_string()));
        if number % 2100 == 1500 {
            node.restart();
        }
    }
    pipeline.flush().await.unwrap();
    let ids = |queue| {
        node.objects(&["browse", queue])
            .iter()
            .map(|message| message["id"].clone())
            .collect::<Vec<_>>()
    };
    assert!(["q", "other"].map(ids) == expected);
}
