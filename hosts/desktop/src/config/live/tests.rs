use postroad_protocol::{OVERRIDES_FILE, SettingInfo, SettingSource};
use postroad_sim::{Disk, Hardware, Machine};
use tempfile::TempDir;

use super::*;

/// The settings of a node that has a file, and `KEEP_ALIVE=1m` as a flag.
struct Fixture {
    folder: TempDir,
    machine: Machine,
    live: LiveConfig,
}

fn changes(texts: &[&str]) -> Vec<SettingChange> {
    let change = |text: &&str| match text.split_once('=') {
        Some((key, value)) => SettingChange::set(key, value),
        None => SettingChange::unset(text),
    };
    texts.iter().map(change).collect()
}

fn terms() -> Option<Terms> {
    let text = r#"{"origin": "HQ.HUB", "via": "HQ.HUB", "witness": "HQ.HUB", "patience": [9, 0]}"#;
    serde_json::from_str(text).unwrap()
}

fn message(error: RequestError) -> String {
    error.into_refusal(|_| None).message
}

impl Fixture {
    fn new(file: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("node.toml");
        std::fs::write(&path, file).unwrap();
        let mut config = Config::default();
        config.load(&path).unwrap();
        config.dir = folder.path().into();
        config.attribute_to(SettingSource::Flag);
        config.set("KEEP_ALIVE", "1m").unwrap();
        config.prepare_keys("").unwrap();
        let revision = Revision::first(&config, Overrides::default()).unwrap();
        let mut machine = Machine::new("A.A", Hardware::Disk(Disk::new(1, 65_536, 16)), 1);
        machine.start().unwrap();
        let live =
            LiveConfig::new(revision, config.certificate().unwrap(), Undo::read(folder.path()));
        Self { folder, machine, live }
    }

    fn set(&mut self, texts: &[&str]) -> Result<ConfigChanges, String> {
        self.machine.with(|node| self.live.set(node, &changes(texts), None)).map_err(message)
    }

    /// Makes a change as another node.
    fn set_remotely(&mut self, texts: &[&str]) -> Result<ConfigChanges, String> {
        self.machine.with(|node| self.live.set(node, &changes(texts), terms())).map_err(message)
    }

    fn undo_trial(&mut self) {
        self.machine.with(|node| self.live.undo_trial(node));
    }

    fn stored_text(&self) -> String {
        serde_json::to_string(&self.stored()).unwrap()
    }

    fn reload(&mut self, file: &str) -> Result<ConfigChanges, String> {
        std::fs::write(self.folder.path().join("node.toml"), file).unwrap();
        self.machine.with(|node| self.live.reload(node, None)).map_err(message)
    }

    fn setting(&self, key: &str) -> SettingInfo {
        self.live.describe().settings.into_iter().find(|setting| setting.key == key).unwrap()
    }

    fn stored(&self) -> Overrides {
        Overrides::read(self.folder.path()).unwrap()
    }

    /// Each destination of history, with its interval.
    fn intervals(&self) -> Vec<(String, Option<u64>)> {
        let destinations = self.live.current().history.destinations();
        destinations.iter().map(|forward| (forward.to.to_string(), forward.interval_ms)).collect()
    }
}

#[test]
fn a_stored_value_wins_over_a_flag_and_that_over_the_file_even_after_a_reload() {
    let mut fixture = Fixture::new("KEEP_ALIVE = '2m'\nHEALTH_AGE = '1h'");
    let outcome = fixture.set(&["health_age=2h"]).unwrap();
    assert!(outcome.notes[0].contains("hides 1h (file)"), "{outcome:?}");

    let outcome = fixture.reload("KEEP_ALIVE = '3m'\nHEALTH_AGE = '3h'").unwrap();
    assert!(outcome.changed.is_empty() && outcome.notes[0].contains("hides 3h (file)"));
    assert_eq!(fixture.setting("KEEP_ALIVE").in_force.to_string(), "1m (flag)");
    assert_eq!(fixture.setting("HEALTH_AGE").in_force.to_string(), "2h (config set)");

    fixture.set(&["HEALTH_AGE"]).unwrap();
    assert_eq!(fixture.live.current().health.peers.age_ms, Some(3 * 3_600_000));
    assert!(!fixture.folder.path().join(OVERRIDES_FILE).exists());
}

#[test]
fn a_setting_that_needs_a_restart_stays_as_it_started_until_it_is_put_back() {
    let mut fixture = Fixture::new("STORE_SIZE = '1GiB'");
    let outcome = fixture.reload("EXPRESS_MEMORY = '8MiB'\nRELAY = false").unwrap();
    assert_eq!(outcome.needs_restart, ["EXPRESS_MEMORY", "STORE_SIZE"]);
    let config = fixture.live.current();
    assert_eq!(
        (config.store_bytes, config.express_bytes, config.relay),
        (1 << 30, 64 << 20, false)
    );
    assert_eq!(fixture.setting("STORE_SIZE").after_restart.unwrap().to_string(), "64GiB (default)");

    let outcome = fixture.set(&["STORE_SIZE=1GiB", "EXPRESS_MEMORY=64MiB"]).unwrap();
    assert!(outcome.needs_restart.is_empty());
    assert_eq!(fixture.setting("STORE_SIZE").in_force.source, SettingSource::Set);
}

#[test]
fn one_wrong_change_among_several_leaves_no_trace() {
    let mut fixture = Fixture::new("");
    let before = fixture.live.current();
    for (wrong, cause) in [
        ("KEEP_ALIV=1s", "the nearest known key is KEEP_ALIVE"),
        ("NODE_QUOTA=lots", "NODE_QUOTA: 'lots'"),
        ("TLS_CERT=other.crt", "TLS_CERT and TLS_KEY go together"),
        ("KEY_FILE=missing.key", "missing.key"),
        ("allow.HQ.HUB=monitor", "HQ.HUB is in [allow] and not in [keys]"),
        ("peers.HQ.HUB=off", "no such entry"),
        ("dir=elsewhere", "cannot be stored in the folder itself"),
        ("peers", "peers is a table"),
    ] {
        let error = fixture.set(&["RELAY=false", wrong]).unwrap_err();
        assert!(error.contains(cause) && error.ends_with("nothing has changed"), "{error}");
    }
    assert!(fixture.reload("RELAY = false\nNODE_QUOTA = 'lots'").unwrap_err().contains("line 2"));
    assert!(
        Rc::ptr_eq(&before, &fixture.live.current()) && fixture.stored() == Overrides::default()
    );
}

#[test]
fn a_change_that_cannot_be_stored_is_not_made() {
    let mut fixture = Fixture::new("");
    std::fs::create_dir(fixture.folder.path().join("overrides.json.new")).unwrap();
    assert!(fixture.set(&["RELAY=false"]).unwrap_err().contains("cannot write"));
    assert!(fixture.live.current().relay);
}

#[test]
fn a_stored_field_goes_with_the_entry_of_the_file_and_brings_a_missing_one() {
    let mut fixture = Fixture::new("[[forward]]\nDESTINATION_SERVICE = 'HQ.HUB'");
    fixture
        .set(&["forward.HQ.HUB.FORWARDING_INTERVAL=1s", "forward.HQ.B.FORWARDING_INTERVAL=2s"])
        .unwrap();
    assert_eq!(fixture.intervals(), [("HQ.HUB".into(), Some(1000)), ("HQ.B".into(), Some(2000))]);
    let outcome = fixture.set(&["FORWARDING_INTERVAL=9s"]).unwrap();
    assert!(outcome.notes.iter().any(|note| note.starts_with("HQ.HUB keeps its own value")));

    fixture.reload("").unwrap();
    assert_eq!(fixture.intervals(), [("HQ.B".into(), Some(2000))]);
    fixture.set(&["forward.hq.b", "DESTINATION_SERVICE=hq.c"]).unwrap();
    assert_eq!(fixture.intervals(), [("HQ.C".into(), Some(9000))]);
}

#[test]
fn an_undo_takes_back_all_that_is_on_trial_and_nothing_that_was_changed_beside_it() {
    let mut fixture = Fixture::new("[peers]\n'HQ.HUB' = 'hub:1'");
    fixture.set(&["HEALTH_AGE=1h"]).unwrap();
    assert_eq!(fixture.set_remotely(&["NODE_QUOTA=1GiB"]).unwrap().notes, [""; 0]);
    assert_eq!(fixture.live.undo().terms(), None);

    let outcome = fixture.set_remotely(&["peers.HQ.HUB=hub:2", "HEALTH_AGE", "PEER_QUOTA=1MiB"]);
    assert!(outcome.unwrap().notes[0].contains("undone unless HQ.HUB can be reached within 9 s"));
    fixture.set_remotely(&["peers.HQ.HUB=off", "routes.*=A.B"]).unwrap();
    fixture.set(&["PEER_QUOTA=2MiB"]).unwrap();
    assert_eq!(Undo::read(fixture.folder.path()).terms(), terms());

    fixture.undo_trial();
    assert_eq!(fixture.live.current().peers[0].1.to_string(), "hub:1");
    let kept = r#"{"HEALTH_AGE":"1h","NODE_QUOTA":"1GiB","PEER_QUOTA":"2MiB"}"#;
    assert_eq!(fixture.stored_text(), kept);
    assert_eq!(Undo::read(fixture.folder.path()).terms(), None);
}

#[test]
fn a_change_is_undone_on_a_disk_that_takes_nothing_and_is_not_made_if_it_could_not_be_undone() {
    let mut fixture = Fixture::new("[peers]\n'HQ.HUB' = 'hub:1'");
    fixture.set(&["HEALTH_AGE=1h"]).unwrap();
    fixture.set_remotely(&["peers.HQ.HUB=hub:2"]).unwrap();
    for draft in ["overrides.json.new", "undo.json.new"] {
        std::fs::create_dir(fixture.folder.path().join(draft)).unwrap();
    }
    fixture.undo_trial();
    assert_eq!(fixture.live.current().peers[0].1.to_string(), "hub:1");
    assert_eq!(Undo::read(fixture.folder.path()).terms(), terms(), "for the next start");

    std::fs::remove_dir(fixture.folder.path().join("overrides.json.new")).unwrap();
    assert!(fixture.set_remotely(&["peers.HQ.HUB=hub:3"]).unwrap_err().contains("cannot write"));
    assert!(!fixture.stored_text().contains("hub:3"));
}

#[test]
fn a_remote_reload_is_undone_even_after_a_restart_unless_the_nodes_own_client_has_reloaded() {
    let moved = "[peers]\n'HQ.HUB' = 'hub:2'";
    let key = "B".repeat(42) + "A=";
    let trust = format!("[keys]\n'HQ.HUB' = '{key}'\n[allow]\n'HQ.HUB' = 'remote:*:admin'");
    for (is_reloaded_here, address) in [(false, "hub:1"), (true, "hub:2")] {
        let mut fixture = Fixture::new(&format!("[peers]\n'HQ.HUB' = 'hub:1'\n{trust}"));
        std::fs::write(fixture.folder.path().join("node.toml"), moved).unwrap();
        fixture.machine.with(|node| fixture.live.reload(node, terms())).unwrap();
        if is_reloaded_here {
            fixture.reload(moved).unwrap();
        }
        *fixture.live.undo() = Undo::read(fixture.folder.path());
        fixture.undo_trial();
        assert_eq!(fixture.live.current().peers[0].1.to_string(), address);
        let settings = fixture.live.describe().settings;
        assert!(settings.iter().all(|setting| setting.key != "allow.HQ.HUB"), "trust stays gone");
    }
}

#[test]
fn a_crash_before_a_second_change_is_stored_still_undoes_the_first() {
    let mut fixture = Fixture::new("[peers]\n'HQ.HUB' = 'hub:1'");
    fixture.set_remotely(&["peers.HQ.HUB=hub:2"]).unwrap();
    fixture.set_remotely(&["peers.HQ.HUB=hub:3"]).unwrap();
    fixture.set(&["peers.HQ.HUB=hub:2"]).unwrap();
    fixture.undo_trial();
    assert_eq!(fixture.live.current().peers[0].1.to_string(), "hub:1");
}

#[test]
fn only_the_node_itself_raises_a_timer_above_an_hour() {
    let mut fixture = Fixture::new("LINK_TIMEOUT = '3h'");
    assert!(fixture.set_remotely(&["RECONNECT_MAX=2h"]).unwrap_err().contains("above an hour"));
    fixture.set_remotely(&["LINK_TIMEOUT=2h", "RECONNECT_MAX=1h"]).unwrap();
}

#[test]
fn a_remote_change_that_needs_a_restart_is_undone_only_if_the_first_start_with_it_fails() {
    let mut fixture = Fixture::new("");
    let dir = fixture.folder.path().to_owned();
    let start = |succeeds: bool| {
        let mut undo = Undo::read(&dir);
        undo.recover_from_start(&mut Overrides::read(&dir).unwrap(), &dir);
        undo.begin_start();
        if succeeds {
            undo.end_start();
        }
        undo
    };
    fixture.set_remotely(&["EXPRESS_MEMORY=8MiB"]).unwrap();
    start(true);
    start(false);
    *fixture.live.undo() = start(true);
    assert_eq!(fixture.stored_text(), r#"{"EXPRESS_MEMORY":"8MiB"}"#);

    fixture.set_remotely(&["EXPRESS_MEMORY=2GiB", "HEALTH_AGE=1h"]).unwrap();
    start(false);
    assert!(start(true).warning().unwrap().contains("EXPRESS_MEMORY was undone"));
    assert_eq!(fixture.stored_text(), r#"{"EXPRESS_MEMORY":"8MiB","HEALTH_AGE":"1h"}"#);
}

#[test]
fn what_names_a_path_or_bears_on_trust_is_never_remote() {
    let allowed =
        ["FORWARDING_INTERVAL=1s", "peers.A.B=hub:1", "routes.*", "DESTINATION_SERVICE=A.B"];
    assert_eq!(check_remote(&changes(&allowed)), Ok(()));
    for local in [
        "dir=a",
        "listen",
        "http=off",
        "insecure=true",
        "RELAY=true",
        "HISTORY_DATABASE=off",
        "controller=A.B=hub:1",
        "keys.A.B=off",
        "allow.A.B=admin",
        "to_nats.orders=on",
        "from_nats.orders",
        "peers.A.B=hub:1,/dev/ttyS0",
    ] {
        let error = check_remote(&changes(&["KEEP_ALIVE=1s", local])).unwrap_err();
        assert!(message(error).ends_with("only at the node itself"), "{local}");
    }
}

#[test]
#[cfg(all(feature = "nats", feature = "postgres"))]
fn no_password_or_token_in_a_url_is_shown() {
    let bridge = "[[from_nats]]\nqueue = 'q'\nurl = 'nats://hunter2@a:1,ada:hunter2@b:1'\n";
    let mut fixture = Fixture::new(&format!("{bridge}subject = 'a'\n{bridge}subject = 'b'"));
    let outcome = fixture.set(&[
        "HISTORY_DATABASE=postgres://ada:hunter2@db/plant?password=hunter2",
        "from_nats.q#2.url=tls://ada:hunter2@c:1",
    ]);
    let shown = format!("{outcome:?} {:?} {:?}", fixture.live.describe(), fixture.live.current());
    let shown = format!("{shown} {:?}", fixture.stored().redacted());
    assert!(!shown.contains("hunter2"), "{shown}");
    assert_eq!(fixture.setting("from_nats.q#2.url").in_force.value.unwrap(), "tls://c:1");
}
