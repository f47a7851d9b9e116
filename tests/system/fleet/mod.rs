//! Running a fleet from its hub.

mod fifty;
mod line;
mod remote;
mod reports;
mod settings;

use std::process::Output;

use serde_json::Value;

use crate::plain_http;
use crate::support::{Node, eventually, text};

const DEAD_LETTERS: &str = "system$;deadletter";
const WELL: &str = "FIELD.WELL7";
const ADMIN: [&str; 2] = ["--allow", "remote:HQ.HUB:admin"];

fn at(hub: &Node, site: &str, arguments: &[&str]) -> Output {
    hub.attempt(&[arguments, &["--at", site]].concat())
}

#[track_caller]
fn run_at(hub: &Node, site: &str, arguments: &[&str]) -> String {
    hub.run(&[arguments, &["--at", site]].concat())
}

fn start_hub(more: &[&str]) -> Node {
    Node::start(
        "HQ.HUB",
        &[&["--set", "REQUIRE_PEER_KEYS=true"], &plain_http::FLAGS[..], more].concat(),
    )
}

/// Has a site join the node above it at `address`, with `more` arguments to `peer join`.
#[track_caller]
fn pair_at(above: &Node, address: &str, site: &Node, more: &[&str]) {
    let invitation = above.run(&["peer", "invite", site.name(), "--address", address]);
    let joined = site.feed(&[&["peer", "join", "-"], more].concat(), invitation.as_bytes());
    assert!(text(&joined.stdout).starts_with("paired with"), "{joined:?}");
}

/// A site with the queue `q`, which has joined the node above it.
#[track_caller]
fn site_of(above: &Node, name: &str, flags: &[&str], more: &[&str]) -> Node {
    let site = Node::start(name, flags);
    site.run(&["queue", "create", "q"]);
    pair_at(above, &above.address, &site, more);
    site
}

/// What a node knows of a site, or null.
fn seen_from(node: &Node, site: &str) -> Value {
    let status = node.status();
    status["sites"]
        .as_array()
        .unwrap()
        .iter()
        .find(|known| known["name"] == site)
        .cloned()
        .unwrap_or_default()
}

#[track_caller]
fn await_site(node: &Node, site: &str, field: &str, value: impl Into<Value>) {
    let value = value.into();
    eventually(&format!("{field} of {site} is {value}"), || seen_from(node, site)[field] == value);
}

/// Has a site make a dead letter of a message to its queue `q`.
fn make_dead_letter(site: &Node, body: &str) {
    let before = site.queue(DEAD_LETTERS)["messages"].clone();
    site.run(&["send", "q", body, "--ttl", "1ms"]);
    eventually("the message expires", || site.queue(DEAD_LETTERS)["messages"] != before);
}

fn count_lines(node: &Node, words: &[&str]) -> usize {
    node.log().lines().filter(|line| words.iter().all(|word| line.contains(word))).count()
}
