//! A node's folder with some of everything in it: stopped, killed, and backed up.

use std::fs;
use std::path::Path;

use postroad_client::{Client, ReceiveOptions};
use serde_json::json;

use super::check_new_and_kept;
use crate::history::{HUB, WELL, gap};
use crate::plain_http;
use crate::support::{
    Node, block_on, eventually, numbered_lines, postroad, readings, second, text,
};

const KEY: &str = "hSDwCYkwp1R0i33ctD73Wg2/Og0mOBr066SpjqqbTmo=";
const SEND_ONCE: &str = "send orders once --idempotency-key order-1041";

fn run(node: &Node, command: &str) -> String {
    node.run(&command.split_whitespace().collect::<Vec<_>>())
}

/// More than one message file holds, so that there is an index.
fn bulk() -> String {
    ('a'..='e').map(|letter| letter.to_string().repeat(1 << 20) + "\n").collect()
}

/// `storage` is that of its queue of history.
pub fn well(storage: &str) -> Node {
    let storage = format!("FORWARDING_STORAGE={storage}");
    Node::new(WELL, &["--role", "pec", "--forward", HUB, "--set", &storage])
}

/// Leaves in `fixture` a user's token, and what an export must give.
fn fill(mut node: Node, fixture: &Path) -> Node {
    node.restart();
    for command in [
        "queue create orders --journal --label Süd --quota 1MiB --max-deliveries 5",
        "queue create prices --public --type sales",
        "queue create bulk",
        "send orders first",
        "send orders second",
        "send orders picked --correlation-id pick",
        SEND_ONCE,
        "receive orders",
        "receive orders --correlation-id pick",
        "send orders urgent --priority 6 --label L --header till=7 --reply-to prices --ttl 36500d",
        "send prices stale --ttl 1ms",
        "directory site create EAST --label Coast",
        &format!("peer trust FIELD.GATE {KEY}"),
        "peer allow FIELD.GATE send:orders",
    ] {
        run(&node, command);
    }
    fs::write(fixture.join("token"), run(&node, "user create ada --allow send:prices")).unwrap();
    node.send_lines("bulk", &bulk());
    eventually("there is an index", || node.files().iter().any(|name| name.starts_with('l')));

    let hub = Node::start(HUB, &["--peer", &node.as_peer()]);
    hub.send_lines("FIELD.WELL7/prices", &numbered_lines(0..3));
    eventually("they arrive", || hub.status()["peers"][0]["backlog"] == 0);
    drop(hub);
    eventually("it is cut off", || run(&node, "peer list").contains("down"));
    run(&node, "peer set HQ.HUB --quota 2MiB");
    node.send_lines("HQ.HUB/readings", &numbered_lines(0..100));

    node.lose(0..50);
    node.import(&readings(50..100));
    node.import(r#"pump,site=7 open=true,mode="run",starts=3i,rate=-0.0 1800000000000000000"#);
    run(&node, "history flush");
    fs::write(fixture.join("export.csv"), node.export(&[])).unwrap();
    node
}

/// Ends a node while a transaction has received and sent, and moves its folder into `fixture`.
fn end_in_a_transaction(mut node: Node, end: fn(&mut Node), fixture: &Path) {
    block_on(async {
        let mut client = Client::connect(&node.address).await.unwrap();
        let mut transaction = client.transaction().await.unwrap();
        transaction.send("orders", b"never committed").await.unwrap();
        let taken = transaction.receive("prices", &ReceiveOptions::default()).await.unwrap();
        assert!(!taken.is_empty());
        end(&mut node);
    });
    fs::rename(node.folder(), fixture.join("node")).unwrap();
}

fn check_folder(node: Node, fixture: &Path) {
    fs::rename(fixture.join("node"), node.folder()).unwrap();
    check(node, fixture);
}

fn check(mut node: Node, fixture: &Path) {
    let is_restored = fixture.join("backup").exists();
    let verified = postroad(&["verify"]).arg(node.folder()).output().unwrap();
    assert!(verified.status.success(), "{}", text(&verified.stdout));
    node.restart();
    let status = node.status();
    assert_eq!([&status["damage"], &status["transactions"]], [&json!([]), &json!(0)]);

    let (orders, prices) = (node.queue("orders"), node.queue("prices"));
    assert_eq!(
        json!([
            orders["label"],
            orders["quota"]["bytes"],
            orders["deliveries_max"],
            prices["type"]
        ]),
        json!(["Süd", 1 << 20, 5, "sales"])
    );
    assert_eq!([&orders["ledger"]["accepted"], &orders["ledger"]["delivered"]], [5, 2]);
    let urgent = &node.objects(&["browse", "orders"])[0];
    assert_eq!(
        json!([urgent["priority"], urgent["label"], urgent["headers"], urgent["reply_to"]]),
        json!([6, "L", { "till": "7" }, "FIELD.WELL7/prices"])
    );
    run(&node, SEND_ONCE);
    assert_eq!(run(&node, "receive orders;journal --all"), "first\npicked\n");
    assert_eq!(run(&node, "receive orders --all"), "urgent\nsecond\nonce\n");
    assert_eq!(run(&node, "receive prices --all"), numbered_lines(0..3));
    assert_eq!(run(&node, "receive system$;deadletter --all"), "stale\n");
    assert!(run(&node, "receive bulk --all") == bulk());

    assert_eq!(node.object("EAST").unwrap()["properties"]["label"], "Coast");
    assert_eq!(node.object("prices").unwrap()["properties"]["type"], "sales");
    let keys = run(&node, "key list");
    assert!(keys.contains(KEY) && keys.contains("send:orders"), "{keys}");
    let token = fixture.join("token");
    let as_ada =
        |queue| node.attempt(&["send", queue, "x", "--token-file", token.to_str().unwrap()]);
    assert!(as_ada("prices").status.success() && !as_ada("orders").status.success());
    let mut peers = status["peers"].as_array().unwrap().iter();
    assert_eq!(peers.find(|it| it["name"] == HUB).unwrap()["quota"]["bytes"], 2 << 20);

    let exported = fs::read_to_string(fixture.join("export.csv")).unwrap();
    assert_eq!((node.export(&[]), exported.lines().count()), (exported.clone(), 205));
    let mut hub = Node::start(HUB, &[]);
    run(&hub, "queue create readings");
    hub.arguments.extend(["--peer".into(), node.as_peer()]);
    hub.restart();
    if is_restored {
        // A hub that has never met the node cannot say whether these were delivered after the backup.
        eventually("they are held", || node.queue("system$;deadletter")["messages"] == 100);
        run(&node, "resend --reason restored");
    }
    assert_eq!(hub.receive("readings", 100), numbered_lines(0..100));
    let queued = node.export(&["--from", &second(50)]);
    eventually("the history arrives", || hub.export(&[]) == queued);
    eventually("so does the gap", || hub.gaps() == [gap(0, 49, "purged")]);

    // A folder with history and no main bucket goes on with the names that it has.
    node.arguments.extend(plain_http::FLAGS.map(String::from));
    for (bucket, value) in [("prod", 1), ("test", 2)] {
        node.restart();
        let (request, line) = (format!("POST /write?db={bucket}"), format!("m v={value}i 1"));
        let reply = plain_http::call(&plain_http::address_of(&node), &request, line.as_bytes());
        assert_eq!(reply.status, 204);
    }
    let written = node.objects(&["history", "export", "--point", "*m v"]);
    let written: Vec<_> = written.iter().map(|it| [&it["point"], &it["value"]]).collect();
    assert_eq!(json!(written), json!([["m v", 1], ["test: m v", 2]]));
}

#[test]
fn a_folder_that_was_stopped_is_read_with_its_saved_queue_and_its_database() {
    check_new_and_kept(
        "stopped",
        |fixture| end_in_a_transaction(fill(well("memory"), fixture), Node::stop, fixture),
        |fixture| check_folder(well("memory"), fixture),
    );
}

#[test]
fn a_folder_that_was_killed_is_recovered_from_its_log() {
    check_new_and_kept(
        "killed",
        |fixture| end_in_a_transaction(fill(well("durable"), fixture), Node::kill, fixture),
        |fixture| check_folder(well("durable"), fixture),
    );
}

#[test]
fn a_backup_is_restored() {
    let generate = |fixture: &Path| {
        fill(well("durable"), fixture).run(&["backup", fixture.join("backup").to_str().unwrap()]);
    };
    check_new_and_kept("backup", generate, |fixture| {
        let node = well("durable");
        let restored =
            postroad(&["restore"]).args([fixture.join("backup"), node.folder()]).output();
        assert!(restored.unwrap().status.success());
        check(node, fixture);
    });
}
