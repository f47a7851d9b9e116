//! Changing a site's settings from its hub.

use std::net::TcpListener;
use std::sync::atomic::Ordering::SeqCst;

use super::line::Line;
use super::*;
use crate::support::assert_fails;

/// With these, a trial lasts five seconds.
const QUICK: [&str; 4] = ["--set", "LINK_TIMEOUT=1500ms", "--set", "RECONNECT_MAX=200ms"];

/// Runs a command at a site as soon as its link is up.
#[track_caller]
fn run_when_up(hub: &Node, site: &str, arguments: &[&str]) -> String {
    eventually("the site answers", || at(hub, site, &["status"]).status.success());
    run_at(hub, site, arguments)
}

#[track_caller]
fn await_log(node: &Node, words: &str) {
    eventually(words, || node.log().contains(words));
}

#[test]
fn a_site_takes_settings_from_its_hub_but_none_that_bear_on_keys_trust_or_paths() {
    let hub = start_hub(&[]);
    let mut well = site_of(&hub, WELL, &[], &ADMIN);
    let set = run_at(&hub, WELL, &["config", "set", "PEER_QUOTA=1MiB", "STORE_SIZE=1GiB"]);
    assert!(
        set.contains("PEER_QUOTA is now") && set.contains("STORE_SIZE needs a restart"),
        "{set}"
    );
    assert_eq!(count_lines(&well, &["HQ.HUB ran", "PEER_QUOTA"]), 1);
    for local in ["allow.HQ.HUB=admin", "INSECURE=true", "HISTORY_DATABASE=other.db", "RELAY=false"]
    {
        assert_fails(
            at(&hub, WELL, &["config", "set", "PEER_QUOTA=2MiB", local]),
            1,
            "never remote",
        );
    }
    assert_eq!(count_lines(&well, &["refused HQ.HUB", "never remote"]), 4, "{}", well.log());

    // An address that works is kept.
    let line = Line::to(&hub.address);
    let set = run_at(&hub, WELL, &["config", "set", &format!("peers.HQ.HUB={}", line.address)]);
    assert!(set.contains("on trial"), "{set}");
    await_log(&well, "its change is kept");
    assert!(line.crossed_bytes.load(SeqCst) > 0);
    well.restart();
    let shown = run_when_up(&hub, WELL, &["config", "show"]);
    assert!(["1MiB", "1GiB", &line.address].iter().all(|value| shown.contains(value)), "{shown}");
    assert!(!well.folder().join("undo.json").exists());
}

#[test]
fn an_address_that_cuts_a_site_off_is_undone_even_if_the_site_loses_power_meanwhile() {
    let hub = start_hub(&[]);
    let mut well = site_of(&hub, WELL, &QUICK, &ADMIN);
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let wrong = format!("peers.HQ.HUB={}", silent.local_addr().unwrap());
    run_when_up(&hub, WELL, &["config", "set", &wrong, "PEER_QUOTA=1MiB"]);
    await_site(&hub, WELL, "connected", false);
    well.restart();

    await_log(&well, "was undone");
    let shown = run_when_up(&hub, WELL, &["config", "show"]);
    assert!(
        shown.contains("could not be reached for 5 s") && !shown.contains("config set"),
        "{shown}"
    );
    let health = text(&at(&hub, WELL, &["health"]).stdout);
    assert!(health.contains("peers.HQ.HUB by HQ.HUB was undone"), "{health}");
    eventually("the hub warns", || hub.run(&["health"]).contains("FIELD.WELL7 has undone"));
}

#[test]
fn a_route_that_cuts_off_a_site_behind_a_relay_is_undone_though_its_link_stays_up() {
    let hub = start_hub(&["--route", "FIELD.WELL7=FIELD.GATE"]);
    let gate = site_of(&hub, "FIELD.GATE", &[], &[]);
    let well = site_of(&gate, WELL, &[&QUICK[..], &["--route", "*=FIELD.GATE"]].concat(), &ADMIN);
    run_when_up(&hub, WELL, &["config", "set", "routes.*=FIELD.GONE"]);
    await_log(&well, "a change of routes.* by HQ.HUB was undone");
    run_when_up(&hub, WELL, &["config", "set", "routes.HQ.HUB=FIELD.GATE"]);
    await_log(&well, "its change is kept");
}

#[test]
fn a_timeout_that_is_too_short_for_the_line_is_undone() {
    let hub = start_hub(&[]);
    let line = Line::to(&hub.address);
    let well = Node::start(WELL, &QUICK);
    pair_at(&hub, &line.address, &well, &ADMIN);
    line.delay_ms.store(30, SeqCst);
    run_when_up(&hub, WELL, &["config", "set", "LINK_TIMEOUT=10ms"]);
    await_log(&well, "a change of LINK_TIMEOUT by HQ.HUB was undone");
    assert!(run_when_up(&hub, WELL, &["config", "show", "LINK_TIMEOUT"]).contains("1500ms"));
}

#[test]
fn a_keep_alive_is_undone_only_if_a_nat_forgets_the_link_between_pings() {
    let hub = start_hub(&[]);
    let line = Line::to(&hub.address);
    let well = Node::start(WELL, &[&QUICK[..], &["--set", "KEEP_ALIVE=200ms"]].concat());
    pair_at(&hub, &line.address, &well, &ADMIN);
    run_when_up(&hub, WELL, &["config", "set", "KEEP_ALIVE=400ms"]);
    await_log(&well, "its change is kept");
    line.forgets_after_ms.store(2000, SeqCst);
    run_when_up(&hub, WELL, &["config", "set", "KEEP_ALIVE=3s"]);
    await_log(&well, "a change of KEEP_ALIVE by HQ.HUB was undone");
    assert!(run_when_up(&hub, WELL, &["config", "show", "KEEP_ALIVE"]).contains("400ms"));
}
