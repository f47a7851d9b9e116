//! Settings that change while a node runs.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use postroad_client::{Client, SettingChange, SettingSource};
use postroad_desktop::{Config, Server};
use serde_json::{Value, json};
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore};

use crate::history::{HUB, WELL};
use crate::http::Http;
use crate::support::{Node, assert_fails, eventually, postroad, readings, text};

fn setting(node: &Node, key: &str) -> Value {
    let config = node.report(&["config", "show", key]);
    config["settings"].as_array().unwrap().iter().find(|one| one["key"] == key).unwrap().clone()
}

fn value_and_source(node: &Node, key: &str) -> Value {
    let setting = setting(node, key);
    json!([setting["value"], setting["source"]])
}

impl Node {
    fn report(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.run(&[arguments, &["--json"]].concat())).unwrap()
    }

    fn set(&self, values: &[&str]) -> String {
        self.run(&[&["config", "set"], values].concat())
    }

    fn peer(&self, name: &str) -> Value {
        let peers = self.status()["peers"].as_array().unwrap().clone();
        peers.into_iter().find(|peer| peer["name"] == name).unwrap_or_default()
    }

    fn await_peer(&self, name: &str) {
        eventually("the peer is up", || self.peer(name)["state"] == "up");
    }
}

#[test]
fn each_setting_has_its_source_and_a_stored_one_outlasts_a_kill_and_wins() {
    let mut node = Node::new(WELL, &["--set", "HEALTH_AGE=1h"]);
    let file = "KEEP_ALIVE = '1m'\n[routes]\n'*' = 'HQ.HUB'\n";
    node.configure(file);
    assert_eq!(value_and_source(&node, "LINK_TIMEOUT"), json!(["10s", "default"]));
    assert_eq!(value_and_source(&node, "routes.*"), json!([HUB, "file"]));
    assert_eq!(value_and_source(&node, "HEALTH_AGE"), json!(["1h", "flag"]));

    let said = node.set(&["keep_alive=2m", "STORE_SIZE=1GiB"]);
    assert!(
        said.contains("hides 1m (file)") && said.contains("STORE_SIZE needs a restart"),
        "{said}"
    );
    assert!(node.log().contains("KEEP_ALIVE is now 2m (config set), and was 1m (file)"));
    assert_eq!(setting(&node, "STORE_SIZE")["after_restart"]["value"], "1GiB");
    assert_eq!(fs::read_to_string(node.beside("node.toml")).unwrap(), file);
    assert!(!postroad_std::is_shared(&node.folder().join("overrides.json")).unwrap());

    node.restart();
    assert_eq!(node.log().matches("which hides 1m (file)").count(), 2);
    assert_eq!(value_and_source(&node, "STORE_SIZE"), json!(["1GiB", "config set"]));
    assert_eq!(node.status()["store_bytes_max"], 1 << 30);
    node.run(&["config", "unset", "KEEP_ALIVE"]);
    assert_eq!(value_and_source(&node, "KEEP_ALIVE"), json!(["1m", "file"]));
}

#[cfg(unix)]
#[test]
fn a_hangup_reads_the_file_again_and_a_bad_file_changes_nothing() {
    let mut node = Node::new(WELL, &[]);
    node.configure("");
    let hang_up = |file: &str| {
        fs::write(node.beside("node.toml"), file).unwrap();
        let id = node.process.as_ref().unwrap().0.id().to_string();
        assert!(std::process::Command::new("kill").args(["-HUP", &id]).status().unwrap().success());
    };
    hang_up("NODE_QUOTA_MESSAGES = 1\n[[queues]]\nname = 'q'");
    eventually("the file is read", || node.log().contains("again; changes: 2"));
    node.run(&["send", "q", "one"]);

    hang_up("NODE_QUOTA_MESSAGES = 2\nKEEP_ALIVE = 'often'");
    eventually("the cause is logged", || node.log().contains("line 2: KEEP_ALIVE: 'often'"));
    assert_fails(node.attempt(&["config", "reload"]), 1, "line 2: KEEP_ALIVE");
    fs::remove_file(node.beside("node.toml")).unwrap();
    assert_fails(node.attempt(&["config", "reload"]), 1, "node.toml");
    assert_fails(node.attempt(&["send", "q", "two"]), 1, "NODE_QUOTA");

    let warns = || text(&node.attempt(&["health"]).stdout).contains("the last reload was refused");
    assert!(warns());
    hang_up("");
    eventually("a good file ends the warning", || !warns());
}

#[test]
fn peers_and_routes_change_at_once_and_other_links_stay() {
    let hub = Node::start(HUB, &[]);
    hub.run(&["queue", "create", "q"]);
    let gate = Node::start("FIELD.GATE", &["--peer", &hub.as_peer()]);
    let well = Node::start(WELL, &[]);
    well.run(&["send", "HQ.HUB/q", "through the gate"]);
    well.set(&[&format!("peers.{}", gate.as_peer()), "routes.*=FIELD.GATE"]);
    assert_eq!(hub.receive("q", 1), "through the gate\n");

    well.set(&[&format!("peers.{}", hub.as_peer())]);
    well.await_peer(HUB);
    // The new address is dialled, although the old one had a session.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap().to_string();
    well.set(&[&format!("peers.HQ.HUB={address}")]);
    drop(silent.accept().unwrap());
    assert_eq!(well.peer(HUB)["connected"], false);
    well.set(&[&format!("peers.HQ.HUB={address},{}", hub.address)]);
    well.await_peer(HUB);

    well.set(&["peers.HQ.HUB=off", &format!("peers.HQ.TYPO={address}")]);
    eventually("the hub is hung up on", || hub.peer(WELL)["connected"] == false);
    well.run(&["config", "unset", "peers.HQ.TYPO"]);
    assert_eq!(well.peer("HQ.TYPO"), Value::Null);
    assert_fails(well.attempt(&["config", "set", "name=FIELD.OTHER"]), 1, "keeps that name");
    assert!(!well.log().contains("FIELD.GATE is down"), "{}", well.log());
}

#[test]
fn a_key_that_the_settings_list_is_in_force_at_once() {
    let hub = Node::start(HUB, &["--set", "REQUIRE_PEER_KEYS=true"]);
    let well = Node::start(WELL, &["--peer", &hub.as_peer()]);
    for (node, other) in [(&hub, &well), (&well, &hub)] {
        node.set(&[&format!("keys.{}={}", other.name(), other.run(&["key", "show"]))]);
    }
    hub.await_peer(WELL);
    hub.run(&["config", "unset", "keys.FIELD.WELL7"]);
    assert_eq!(hub.peer(WELL)["connected"], false);
}

#[test]
fn forwarding_and_retention_change_at_once_and_a_destination_that_is_back_misses_nothing() {
    let hub = Node::start(HUB, &[]);
    let well = Node::start(WELL, &["--peer", &hub.as_peer()]);
    let rows = |node: &Node| node.export(&[]).lines().count() - 1;
    // The database is open before the node has a destination.
    assert_eq!(rows(&well), 0);
    well.set(&["forward.HQ.HUB.FORWARDING_INTERVAL=1h"]);
    well.import(&readings(0..10));
    assert_eq!(well.status()["forwarding"][0]["pending"], 20);
    well.set(&["forward.HQ.HUB.FORWARDING_INTERVAL=10ms"]);
    eventually("the samples arrive", || rows(&hub) == 20);

    well.set(&["forward.HQ.HUB=off"]);
    eventually("forwarding stops", || well.status()["forwarding"] == json!([]));
    well.import(&readings(10..20));
    eventually("they are passed over", || well.status()["ledger"]["queued"] == 0);
    well.set(&["forward.HQ.HUB=on"]);
    eventually("the gap is filled", || rows(&hub) == 40 && hub.gaps().is_empty());

    well.set(&["HISTORY_RETENTION=1d"]);
    eventually("the old samples go", || rows(&well) == 0);
}

#[test]
fn a_remount_keeps_the_new_settings_and_takes_none_that_wait_for_a_restart() {
    let node = Node::with_queue(&[]);
    node.set(&["NODE_QUOTA_MESSAGES=1", "MESSAGE_SIZE_MAX=2", "forward.HQ.HUB=on"]);
    let obstacle = node.folder().join("Storage/p0000001.mq");
    fs::create_dir(&obstacle).unwrap();
    assert_fails(node.attempt(&["send", "q", "lost", "--retry-for", "100ms"]), 1, "p0000001.mq");
    fs::remove_dir(&obstacle).unwrap();
    eventually("it works again", || {
        node.attempt(&["status", "--retry-for", "0s"]).status.success()
    });
    node.run(&["send", "q", "kept"]);
    assert_fails(node.attempt(&["send", "q", "refused"]), 1, "NODE_QUOTA");
    assert_eq!(node.status()["forwarding"][0]["destination"], HUB);
}

/// Whether the server at `address` proves that it has this certificate.
fn serves(address: &str, certificate: &CertificateDer<'static>) -> bool {
    let mut roots = RootCertStore::empty();
    roots.add(certificate.clone()).unwrap();
    let config = ClientConfig::builder_with_provider(postroad_client::tls_provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let mut tls = ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
    tls.complete_io(&mut TcpStream::connect(address).unwrap()).is_ok()
}

#[tokio::test]
async fn an_embedded_node_takes_changes_and_a_renewed_certificate_and_keeps_its_clients() {
    let folder = tempfile::tempdir().unwrap();
    let mut config = Config::default();
    config.dir = folder.path().into();
    for key in ["listen", "http", "stomp"] {
        config.set(key, "127.0.0.1:0").unwrap();
    }
    let server = Server::start(config).await.unwrap();
    let addresses = [Some(server.address()), server.http_address(), server.stomp_address()];
    let addresses = addresses.map(|address| address.unwrap().to_string());
    let mut options = postroad_client::ClientOptions::default();
    options.retry_for = std::time::Duration::ZERO;
    let mut client = Client::connect_with(&addresses[0], options).await.unwrap();
    client.set_config(&[SettingChange::set("queues.q", "on")]).await.unwrap();
    let settings = client.config().await.unwrap().settings;
    assert_eq!(settings[2].in_force.source, SettingSource::Program);

    let renew = |name: &str, pem: String| fs::write(folder.path().join(name), pem).unwrap();
    for _ in 0..2 {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        renew("tls.crt", made.cert.pem());
        let error = server.reload().await.unwrap_err().to_string();
        assert!(error.contains("tls.crt") && error.contains("nothing has changed"), "{error}");
        assert!(addresses.iter().all(|address| !serves(address, made.cert.der())));

        renew("tls.key", made.signing_key.serialize_pem());
        assert!(server.reload().await.unwrap().notes[0].contains("certificate"));
        assert!(addresses.iter().all(|address| serves(address, made.cert.der())));
    }
    client.send("q", b"on the same connection").await.unwrap();
    server.stop().await.unwrap();
}

#[test]
fn showing_needs_monitor_and_changing_needs_the_owner_over_http_too() {
    let node = Node::start(WELL, &crate::http::FLAGS);
    let http = Http::of(&node);
    let bearer = |token: String| format!("Authorization: Bearer {}", token.trim());
    let owner = bearer(fs::read_to_string(node.folder().join("owner.token")).unwrap());
    let watcher = bearer(node.run(&["user", "create", "ada", "--allow", "monitor"]));
    let till = bearer(node.run(&["user", "create", "till", "--allow", "send:*"]));
    assert_eq!(http.call("GET /v1/config", &[&watcher], b"").0, 200);
    assert_eq!(http.call("GET /v1/config", &[&till], b"").0, 403);
    let body = br#"{"NODE_QUOTA_MESSAGES": 9, "RELAY": false, "KEEP_ALIVE": null}"#;
    for headers in [&[][..], &[watcher.as_str()]] {
        assert_eq!(http.call("PATCH /v1/config", headers, body).0, 403);
        assert_eq!(http.call("POST /v1/config/reload", headers, b"").0, 403);
    }
    assert_eq!(http.call("PATCH /v1/config", &[&owner], br#"{"RELAY": "maybe"}"#).0, 400);
    let (_, outcome) = http.call("PATCH /v1/config", &[&owner], body);
    assert_eq!(outcome["changed"].as_array().unwrap().len(), 2, "{outcome}");
    assert_eq!(node.status()["quota"]["messages"], 9);
    assert_eq!(http.call("POST /v1/config/reload", &[&owner], b"").0, 200);
}

#[cfg(feature = "postgres")]
#[test]
fn a_password_is_taken_only_from_standard_input_and_is_never_shown() {
    let node = Node::start(WELL, &[]);
    let url = "postgres://ada:hunter2@127.0.0.1:1/plant";
    let refused = node.attempt(&["config", "set", &format!("HISTORY_DATABASE={url}")]);
    assert_fails(refused, 2, "write HISTORY_DATABASE=-");
    let said = text(&node.feed(&["config", "set", "HISTORY_DATABASE=-"], url.as_bytes()).stdout);
    for shown in [said, node.run(&["config", "show"]), node.log()] {
        assert!(shown.contains("127.0.0.1:1/plant") && !shown.contains("hunter2"), "{shown}");
    }
}

#[test]
fn a_stored_value_that_keeps_a_node_from_starting_can_be_taken_back_while_it_is_stopped() {
    let mut node = Node::start(WELL, &[]);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    node.set(&[&format!("stomp={}", taken.local_addr().unwrap()), "RELAY=false"]);
    let dir = node.folder().to_str().unwrap().to_owned();
    let unset = |key| postroad(&["config", "unset", key, "--dir", &dir]).output().unwrap();
    let serve = || {
        let flags = ["serve", "--listen", "127.0.0.1:0", "--http", "off", "--dir", &dir];
        postroad(&flags).output().unwrap()
    };
    assert_fails(unset("stomp"), 1, "is running");
    node.kill();
    assert_fails(serve(), 1, &format!("`postroad config unset KEY --dir {dir}`"));
    assert!(text(&unset("STOMP").stdout).contains("RELAY"));

    let file = node.folder().join("overrides.json");
    fs::write(&file, r#"{"RELAY": "false", "#).unwrap();
    assert_fails(serve(), 1, "overrides.json is damaged");
    fs::write(&file, r#"{"RELAY": "false", "OF_A_LATER_RELEASE": "1"}"#).unwrap();
    assert_fails(serve(), 1, "unknown key 'OF_A_LATER_RELEASE'");
    assert!(unset("OF_A_LATER_RELEASE").status.success());
    node.restart();
    assert_eq!(value_and_source(&node, "RELAY"), json!(["false", "config set"]));
}

#[test]
fn a_backup_has_the_stored_settings_as_they_are_at_each_update() {
    let node = Node::start(WELL, &[]);
    let backup = node.beside("backup");
    node.set(&["HEALTH_AGE=1h"]);
    node.run(&["backup", &backup]);
    let mut restored = Node::new(WELL, &[]);
    let output = postroad(&["restore", &backup]).arg(restored.folder()).output().unwrap();
    assert!(text(&output.stdout).contains("`postroad config set` had stored"), "{output:?}");
    restored.restart();
    assert_eq!(value_and_source(&restored, "HEALTH_AGE"), json!(["1h", "config set"]));

    node.run(&["config", "unset", "HEALTH_AGE"]);
    node.run(&["backup", &backup, "--update"]);
    assert!(!fs::exists(format!("{backup}/overrides.json")).unwrap());
}
