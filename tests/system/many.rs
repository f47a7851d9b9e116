//! Sending to many and tracking, by the command, the client, HTTP and STOMP.

use postroad_client::{Client, CopyState, SendOptions};
use serde_json::{Value, json};

use crate::http::Http;
use crate::stomp::{Stomp, header};
use crate::support::{Node, assert_fails, block_on, eventually, text};

fn track(node: &Node, id: &str) -> Value {
    serde_json::from_str(&node.run(&["track", id, "--json"])).unwrap()
}

/// The state and any reason of each destination.
fn states(tracked: &Value) -> Vec<String> {
    let describe = |copy: &Value| {
        let words = [&copy["state"], &copy["reason"]].map(|word| word.as_str().unwrap_or_default());
        words.join(" ").trim_end().to_owned()
    };
    tracked["destinations"].as_array().unwrap().iter().map(describe).collect()
}

/// A site that has the queue `commands`, and is paired with the hub.
fn site(hub: &Node, name: &str, allow: &[&str]) -> Node {
    let site = Node::start(name, &[]);
    site.run(&["queue", "create", "commands"]);
    let invitation =
        hub.run(&[&["peer", "invite", name, "--address", &hub.address], allow].concat());
    assert!(site.feed(&["peer", "join", "-"], invitation.as_bytes()).status.success());
    site
}

#[test]
fn one_command_goes_to_paired_sites_and_the_hub_sees_who_has_received_it() {
    let mut hub = Node::start("HQ.HUB", &[]);
    let plain = site(&hub, "FIELD.A", &[]);
    let narrow = site(&hub, "FIELD.B", &["--allow", "send:orders"]);
    let mut away = site(&hub, "FIELD.C", &[]);
    away.kill();
    let sent = hub.attempt(&["send", "FIELD.*/commands", "report levels"]);
    assert_eq!(text(&sent.stderr), "");
    let id = text(&sent.stdout).trim().to_owned();
    assert_eq!(narrow.objects(&["receive", "commands", "--timeout", "120s"])[0]["id"], id);
    let expected = ["arrived", "received", "waiting peer-down"];
    eventually("the sites report", || states(&track(&hub, &id)) == expected);

    hub.restart();
    let output = hub.attempt(&["track", &id, "--timeout", "100ms"]);
    let table = text(&output.stdout);
    assert!(table.contains("FIELD.C is down"), "{table}");
    assert!(table.contains("3 destinations: 1 received, 1 arrived, 1 waiting"), "{table}");
    assert_fails(output, 3, "no outcome yet for 2 destinations");
    away.restart();
    for site in [&plain, &away] {
        assert_eq!(site.receive("commands", 1), "report levels\n");
    }
    assert!(hub.run(&["track", &id, "--timeout", "120s"]).contains("3 destinations: 3 received"));
    for node in [&hub, &plain, &narrow, &away] {
        assert_eq!(node.queue("system$;deadletter")["messages"], 0);
        assert!(!node.run(&["status"]).contains("tracking"));
    }
}

#[test]
fn the_command_prints_an_id_only_for_what_is_tracked_and_explains_bad_input() {
    let node = Node::with_queue(&["--route", "FIELD.A=HQ.GATE"]);
    assert_eq!(node.run(&["send", "q", "plain"]), "");
    let id = node.run(&["send", "q", "watched", "--track", "--express"]);
    assert_eq!(states(&track(&node, id.trim())), ["arrived"]);
    let refused = node.run(&["send", "q", "unwanted", "--track"]);
    node.run(&["receive", "q", "--id", refused.trim(), "--reject", "not for me"]);
    let outcome = node.attempt(&["track", refused.trim(), "--timeout", "120s"]);
    assert_fails(outcome, 1, "has failed for 1 destination");
    let once = ["send", "FIELD.*/q,./q", "once", "--idempotency-key", "k"];
    assert_eq!(node.run(&once), node.run(&once));
    for more in [&[][..], &["--transaction"]] {
        let lines = node.feed(&[&["send", "*/q,./q", "--lines", "-"], more].concat(), b"a\nb\n");
        let ids = text(&lines.stdout);
        let copies: Vec<_> = ids.lines().map(|id| states(&track(&node, id)).len()).collect();
        assert_eq!(copies, [2, 2]);
    }
    assert_eq!(node.receive("q", 7), "plain\nwatched\nonce\na\nb\na\nb\n");

    assert_fails(node.attempt(&["send", "SHOP.*/q", "x"]), 1, "matches no other node");
    assert_fails(node.attempt(&["send", "A.B/q,,C.D/q", "x"]), 2, "a comma too many");
    assert_fails(node.attempt(&["send", "q,q", "x"]), 1, "./first,./second");
    assert_fails(node.attempt(&["receive", "FIELD.*/q"]), 2, "SITE.SERVICE");
    assert_fails(node.attempt(&["track", "1-1"]), 1, "no record");
    assert_fails(node.attempt(&["track", "yesterday"]), 2, "a message id is");
}

#[test]
fn the_client_http_and_stomp_each_send_a_message_that_takes_many_turns() {
    let routes: Vec<_> = (0..40).map(|site| format!("--route=FIELD.S{site}=HQ.GATE")).collect();
    let mut flags: Vec<_> = routes.iter().map(String::as_str).collect();
    flags.extend(["--http", "127.0.0.1:0", "--stomp", "127.0.0.1:0"]);
    let node = Node::with_queue(&flags);
    let body = "x".repeat(150_000);

    let http = Http::of(&node);
    let over_http = http.ok("POST /v1/queues/FIELD.*/q/messages", &body)["id"].clone();
    let tracked = http.ok(&format!("GET /v1/track/{}", over_http.as_str().unwrap()), "");
    assert_eq!(states(&tracked), ["waiting no-route"; 40]);
    let listed = http.ok("POST /v1/queues/FIELD.S1%2Fq,.%2Fq/messages", "listed")["id"].clone();
    assert_eq!(track(&node, listed.as_str().unwrap())["destinations"][1]["at"], json!(node.name()));
    assert_eq!(http.call("GET /v1/track/1-1", &[], b"").0, 404);
    assert_eq!(http.call("GET /v1/track/1", &[], b"").0, 400);

    let mut stomp = Stomp::connect(&node, "");
    for (headers, copies) in [("FIELD.*/q", 40), ("q\ntrack:true", 1)] {
        stomp.say(&format!("SEND\nreceipt:r\ndestination:/queue/{headers}\n\n{body}"));
        let tracked = track(&node, header(&stomp.hear(), "message-id"));
        assert_eq!((states(&tracked).len(), &tracked["tracked"]), (copies, &json!(true)));
    }
    stomp.done("SEND\ndestination:/queue/q\ntrack:platform 9\n\na header of its own");

    block_on(async {
        let mut client = Client::connect(&node.address).await.unwrap();
        let plain = SendOptions::default();
        let numbered = client.send("FIELD.*/q", body.as_bytes()).await.unwrap();
        let keyed = client.send_once("FIELD.*/q", "k", body.as_bytes(), &plain).await.unwrap();
        let mut transaction = client.transaction().await.unwrap();
        let within = transaction.send("FIELD.*/q", body.as_bytes()).await.unwrap();
        transaction.commit().await.unwrap();
        for id in [numbered, keyed.id, within] {
            assert_eq!(client.track(id).await.unwrap().count(CopyState::Waiting), 40);
        }
    });
    assert_eq!(node.queue("FIELD.S39/q")["messages"], 5);
}

#[cfg(unix)]
#[test]
fn salvage_keeps_each_copy_and_no_entry_of_the_tracking_log() {
    let mut node = Node::with_queue(&[]);
    node.run(&["send", "./q,A.B/q", "both"]);
    node.run(&["queue", "purge", "A.B/q"]);
    node.stop();
    let run = |words: &[&str]| {
        let output = crate::support::postroad(words).arg(node.folder()).output().unwrap();
        assert!(output.status.success(), "{}", text(&output.stderr));
        text(&output.stdout)
    };
    run(&["verify"]);
    assert_eq!(run(&["salvage"]).lines().count(), 1);
    assert_eq!(run(&["salvage", "--all"]).lines().count(), 2);
}
