//! Commands that are carried to a site over its link.

use std::process::Stdio;
use std::sync::atomic::Ordering::SeqCst;

use super::line::Line;
use super::*;
use crate::plain_http::{Reply, address_of, begin, call};
use crate::support::{assert_fails, numbered_lines};

#[test]
fn by_default_the_hub_reads_a_sites_status_and_each_other_command_is_refused_and_logged() {
    let hub = start_hub(&[]);
    let well = site_of(&hub, WELL, &[], &[]);
    // No other permission implies a remote one.
    well.run(&["peer", "allow", "HQ.HUB", "admin"]);
    make_dead_letter(&well, "kept");

    let status: Value = serde_json::from_str(&run_at(&hub, WELL, &["status", "--json"])).unwrap();
    assert_eq!((&status["name"], &status["peers"][0]["name"]), (&WELL.into(), &"HQ.HUB".into()));
    let refused: [&[&str]; 13] = [
        &["browse", DEAD_LETTERS],
        &["resend", "--expired"],
        &["discard", DEAD_LETTERS, "--reason", "expired"],
        &["queue", "purge", DEAD_LETTERS],
        &["queue", "create", "new"],
        &["send", "q", "forged"],
        &["peer", "pause", "HQ.HUB"],
        &["history", "export"],
        &["config", "show"],
        &["config", "set", "FORWARDING_INTERVAL=1m"],
        &["config", "reload"],
        &["user", "list"],
        &["directory", "find"],
    ];
    for (before, command) in refused.into_iter().enumerate() {
        assert_fails(at(&hub, WELL, command), 1, WELL);
        assert_eq!(
            count_lines(&well, &["refused HQ.HUB"]),
            before + 1,
            "{command:?}: {}",
            well.log()
        );
    }
    assert_eq!(
        (&well.queue(DEAD_LETTERS)["messages"], &well.queue("q")["messages"]),
        (&1.into(), &0.into())
    );

    assert_fails(
        at(&well, "HQ.HUB", &["status"]),
        1,
        "allow FIELD.WELL7 'remote:FIELD.WELL7:status'",
    );
    let sibling = site_of(&hub, "FIELD.WELL8", &["--route", "*=HQ.HUB"], &[]);
    assert_fails(at(&sibling, WELL, &["status"]), 1, "FIELD.WELL7");
    well.run(&["peer", "allow", "HQ.HUB", "remote:HQ.HUB:none"]);
    assert_fails(at(&hub, WELL, &["status"]), 1, "has not allowed HQ.HUB");
    await_site(&hub, WELL, "name", Value::Null);
    await_site(&hub, "FIELD.WELL8", "connected", true);
    let key = format!("keys.HQ.HUB={}", hub.run(&["key", "show"]).trim());
    sibling.run(&["config", "set", &key, "allow.HQ.HUB=remote:HQ.HUB:none"]);
    await_site(&hub, "FIELD.WELL8", "name", Value::Null);
}

#[test]
fn a_site_that_allows_it_is_managed_from_the_hub_but_for_its_backups_keys_and_trust() {
    let hub = start_hub(&[]);
    let well = site_of(&hub, WELL, &[], &ADMIN);
    hub.run(&["send", "FIELD.WELL7/q", "still allowed"]);
    assert_eq!(run_at(&hub, WELL, &["receive", "q", "--timeout", "120s"]), "still allowed\n");

    // Each way, this is many times what a circuit carries without credit.
    let lines = numbered_lines(0..40_000);
    assert!(
        hub.feed(&["send", "q", "--lines", "-", "--at", WELL], lines.as_bytes()).status.success()
    );
    assert!(run_at(&hub, WELL, &["receive", "q", "--all"]) == lines);

    assert_eq!(count_lines(&well, &["HQ.HUB", "receives from \"q\""]), 2);
    assert_eq!(count_lines(&well, &["HQ.HUB", "sends to \"q\""]), 1);

    // A pause holds back messages, and not the command that lifts it.
    run_at(&hub, WELL, &["peer", "pause", "HQ.HUB"]);
    await_site(&hub, WELL, "paused", true);
    run_at(&hub, WELL, &["peer", "resume", "HQ.HUB"]);
    assert_eq!(count_lines(&well, &["HQ.HUB ran", "pause_peer"]), 2);

    let backup = hub.beside("backup");
    let never: [&[&str]; 10] = [
        &["backup", &backup],
        &["directory", "list"],
        &["directory", "list", "--kind", "node"],
        &["key", "list"],
        &["key", "replace"],
        &["peer", "invite", "EVIL.NODE", "--address", "127.0.0.1:1"],
        &["peer", "revoke", "HQ.HUB"],
        &["peer", "remove", "HQ.HUB"],
        &["user", "create", "mallory", "--allow", "admin"],
        &["reinstate"],
    ];
    for command in never {
        assert_fails(at(&hub, WELL, command), 1, "never remote");
    }
    assert_fails(at(&hub, "HQ.HUB", &["status"]), 1, "is this node");
    assert_fails(at(&hub, "FIELD.WELL9", &["status"]), 1, "knows no way to FIELD.WELL9");
}

#[test]
fn a_user_of_the_hub_needs_a_remote_permission_there_too_over_http_as_well() {
    let hub = start_hub(&[]);
    let well = site_of(&hub, WELL, &[], &ADMIN);
    let token = |name: &str, allow: &str| {
        hub.run(&["user", "create", name, "--allow", allow]).trim().to_owned()
    };
    let admin = token("root", "admin");
    let sender = token("sam", "remote:FIELD.*:send:q,remote:FIELD.*:status");
    let as_user = |token: &str, arguments: &[&str]| {
        hub.command(&[arguments, &["--at", WELL]].concat())
            .env("POSTROAD_TOKEN", token)
            .output()
            .unwrap()
    };
    assert_fails(as_user(&admin, &["status"]), 1, "user root has no permission at FIELD.WELL7");
    assert!(as_user(&sender, &["send", "q", "by command"]).status.success());
    assert_fails(as_user(&sender, &["queue", "purge", "q"]), 1, "remote:FIELD.WELL7:manage:q");

    // The site has no port for HTTP.
    let http = address_of(&hub);
    let ask = |token: &str, request: &str, body: &[u8]| {
        Reply::to(begin(&http, request, &format!("Authorization: Bearer {token}\r\n"), body))
    };
    let send = "POST /v1/queues/q/messages?at=FIELD.WELL7&label=a+b%26c";
    assert_eq!(call(&http, "GET /v1/status?at=field.well7", b"").json()["name"], WELL);
    assert_eq!(call(&http, send, b"with no token").status, 403);
    assert_eq!(ask(&admin, send, b"as admin").status, 403);
    assert_eq!(ask(&sender, send, b"by HTTP").status, 201);
    assert_eq!(ask(&sender, "POST /v1/queues/q/purge?at=FIELD.WELL7", b"").status, 403);
    assert!(
        ask(&sender, "GET /metrics?at=FIELD.WELL7", b"").text().contains("node=\"FIELD.WELL7\"")
    );
    assert_eq!(call(&http, "GET /?at=FIELD.WELL7", b"").status, 400);
    let arrived = well.objects(&["receive", "q", "--all"]);
    let arrived: Vec<_> = arrived
        .iter()
        .map(|message| (message["body"].as_str(), message["label"].as_str()))
        .collect();
    assert_eq!(arrived, [(Some("by command"), None), (Some("by HTTP"), Some("a b&c"))]);

    let mender = token("max", "remote:FIELD.*:receive:system$;deadletter,remote:FIELD.*:send:q");
    assert_fails(as_user(&mender, &["resend"]), 1, "remote:FIELD.WELL7:send:*");
    assert_fails(
        as_user(&mender, &["resend", "--to", "other"]),
        1,
        "remote:FIELD.WELL7:send:other",
    );
    assert!(as_user(&mender, &["resend", "--to", "q"]).status.success());

    // A receipt is good only at the node that gave it.
    well.run(&["send", "q", "leased"]);
    let reader = token("rita", "receive:*,remote:FIELD.*:receive:q");
    let taken = ask(&reader, "POST /v1/queues/q/receive?at=FIELD.WELL7", b"").json();
    let receipts = serde_json::json!({ "receipts": [taken["messages"][0]["receipt"]] }).to_string();
    let astray = ask(&reader, "POST /v1/acknowledge", receipts.as_bytes());
    assert!(astray.status == 400 && astray.text().contains("give at=FIELD.WELL7"));
    assert_eq!(
        ask(&reader, "POST /v1/acknowledge?at=field.well7", receipts.as_bytes()).status,
        204
    );
    assert_eq!(well.queue("q")["messages"], 0);

    drop(well);
    await_site(&hub, WELL, "connected", false);
    let down = call(&http, "GET /v1/status?at=FIELD.WELL7", b"");
    assert_eq!(down.status, 503);
    assert!(down.text().contains("FIELD.WELL7 is down"));
}

#[test]
fn a_relay_carries_the_status_by_default_and_changes_only_if_the_site_allows_that_relay() {
    let hub = start_hub(&["--route", "FIELD.WELL7=FIELD.GATE"]);
    let gate = site_of(&hub, "FIELD.GATE", &[], &[]);
    let mut well = site_of(&gate, WELL, &["--route", "*=FIELD.GATE"], &[]);
    let sibling = site_of(&gate, "FIELD.WELL8", &["--route", "*=FIELD.GATE"], &[]);
    await_site(&hub, WELL, "via", "FIELD.GATE");
    assert!(run_at(&hub, WELL, &["status"]).starts_with(WELL));
    assert_fails(at(&sibling, WELL, &["status"]), 1, "has not allowed FIELD.WELL8");
    // The hub has no route to this one, so the gateway may not speak for it.
    assert_eq!(seen_from(&hub, "FIELD.WELL8"), Value::Null);

    well.run(&["peer", "allow", "HQ.HUB", "remote:HQ.HUB:admin"]);
    assert_fails(
        at(&hub, WELL, &["queue", "create", "new"]),
        1,
        "peer allow FIELD.GATE 'remote:HQ.HUB:manage:new'",
    );
    well.run(&["peer", "allow", "FIELD.GATE", "remote:HQ.HUB:manage:*"]);
    run_at(&hub, WELL, &["queue", "create", "new"]);
    let missing = at(&hub, WELL, &["queue", "purge", "old"]);
    assert_fails(missing, 1, "with --at FIELD.WELL7: there is no queue 'old'");
    assert_eq!(count_lines(&well, &["HQ.HUB through FIELD.GATE ran", "\"new\""]), 1);
    assert_fails(at(&gate, WELL, &["queue", "delete", "new"]), 1, "has not allowed FIELD.GATE");

    well.kill();
    await_site(&hub, WELL, "connected", false);
    assert!(hub.run(&["health"]).contains("FIELD.WELL7, behind FIELD.GATE, has been out of reach"));
    assert_fails(at(&hub, WELL, &["status"]), 1, "FIELD.WELL7 is down");
    gate.run(&["peer", "remove", WELL]);
    await_site(&hub, WELL, "name", Value::Null);
}

#[test]
fn a_command_for_a_site_that_is_down_or_cut_off_fails_and_is_never_run_later() {
    let hub = start_hub(&["--set", "LINK_TIMEOUT=4s"]);
    let line = Line::to(&hub.address);
    let mut well = Node::with_queue(&["--set", "LINK_TIMEOUT=2s", "--set", "KEEP_ALIVE=1s"]);
    pair_at(&hub, &line.address, &well, &ADMIN);
    await_site(&hub, WELL, "connected", true);

    // A receive that waits holds a circuit open.
    let mut command = hub.command(&["receive", "q", "--count", "2", "--at", WELL]);
    let waiting = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    well.run(&["send", "q", "first"]);
    eventually("the receive has begun", || well.queue("q")["leased"] == 1);

    line.is_dead.store(true, SeqCst);
    assert_fails(at(&hub, WELL, &["queue", "create", "late"]), 1, WELL);
    assert_fails(
        waiting.wait_with_output().unwrap(),
        1,
        "between HQ.HUB and FIELD.WELL7 went down",
    );
    well.kill();
    line.is_dead.store(false, SeqCst);
    assert_fails(at(&hub, WELL, &["queue", "create", "late"]), 1, "FIELD.WELL7 is down");

    well.restart();
    await_site(&hub, WELL, "connected", true);
    assert_fails(at(&hub, WELL, &["queue", "show", "late"]), 1, "there is no queue");
}
