use postroad_protocol::{SettingInfo, SettingSource};
use postroad_sim::{Disk, Hardware, Machine};
use tempfile::TempDir;

use super::*;

/// The settings of a node that has a file, and `KEEP_ALIVE=1m` as a flag.
struct Trial {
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

fn message(error: RequestError) -> String {
    error.into_refusal(|_| None).message
}

impl Trial {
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
        Self { folder, machine, live: LiveConfig::new(revision, config.certificate().unwrap()) }
    }

    fn set(&mut self, texts: &[&str]) -> Result<ConfigChanges, String> {
        self.machine.with(|node| self.live.set(node, &changes(texts))).map_err(message)
    }

    fn reload(&mut self, file: &str) -> Result<ConfigChanges, String> {
        std::fs::write(self.folder.path().join("node.toml"), file).unwrap();
        self.machine.with(|node| self.live.reload(node)).map_err(message)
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
    let mut trial = Trial::new("KEEP_ALIVE = '2m'\nHEALTH_AGE = '1h'");
    let outcome = trial.set(&["health_age=2h"]).unwrap();
    assert!(outcome.notes[0].contains("hides 1h (file)"), "{outcome:?}");

    let outcome = trial.reload("KEEP_ALIVE = '3m'\nHEALTH_AGE = '3h'").unwrap();
    assert!(outcome.changed.is_empty() && outcome.notes[0].contains("hides 3h (file)"));
    assert_eq!(trial.setting("KEEP_ALIVE").in_force.to_string(), "1m (flag)");
    assert_eq!(trial.setting("HEALTH_AGE").in_force.to_string(), "2h (config set)");

    trial.set(&["HEALTH_AGE"]).unwrap();
    assert_eq!(trial.live.current().health.peers.age_ms, Some(3 * 3_600_000));
    assert!(!trial.folder.path().join(OVERRIDES_FILE).exists());
}

#[test]
fn a_setting_that_needs_a_restart_stays_as_it_started_until_it_is_put_back() {
    let mut trial = Trial::new("STORE_SIZE = '1GiB'");
    let outcome = trial.reload("EXPRESS_MEMORY = '8MiB'\nRELAY = false").unwrap();
    assert_eq!(outcome.needs_restart, ["EXPRESS_MEMORY", "STORE_SIZE"]);
    let config = trial.live.current();
    assert_eq!(
        (config.store_bytes, config.express_bytes, config.relay),
        (1 << 30, 64 << 20, false)
    );
    assert_eq!(trial.setting("STORE_SIZE").after_restart.unwrap().to_string(), "64GiB (default)");

    let outcome = trial.set(&["STORE_SIZE=1GiB", "EXPRESS_MEMORY=64MiB"]).unwrap();
    assert!(outcome.needs_restart.is_empty());
    assert_eq!(trial.setting("STORE_SIZE").in_force.source, SettingSource::Set);
}

#[test]
fn one_wrong_change_among_several_leaves_no_trace() {
    let mut trial = Trial::new("");
    let before = trial.live.current();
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
        let error = trial.set(&["RELAY=false", wrong]).unwrap_err();
        assert!(error.contains(cause) && error.ends_with("nothing has changed"), "{error}");
    }
    assert!(trial.reload("RELAY = false\nNODE_QUOTA = 'lots'").unwrap_err().contains("line 2"));
    assert!(Rc::ptr_eq(&before, &trial.live.current()) && trial.stored() == Overrides::default());
}

#[test]
fn a_change_that_cannot_be_stored_is_not_made() {
    let mut trial = Trial::new("");
    std::fs::create_dir(trial.folder.path().join("overrides.json.new")).unwrap();
    assert!(trial.set(&["RELAY=false"]).unwrap_err().contains("cannot write"));
    assert!(trial.live.current().relay);
}

#[test]
fn a_stored_field_goes_with_the_entry_of_the_file_and_brings_a_missing_one() {
    let mut trial = Trial::new("[[forward]]\nDESTINATION_SERVICE = 'HQ.HUB'");
    trial
        .set(&["forward.HQ.HUB.FORWARDING_INTERVAL=1s", "forward.HQ.B.FORWARDING_INTERVAL=2s"])
        .unwrap();
    assert_eq!(trial.intervals(), [("HQ.HUB".into(), Some(1000)), ("HQ.B".into(), Some(2000))]);
    let outcome = trial.set(&["FORWARDING_INTERVAL=9s"]).unwrap();
    assert!(outcome.notes.iter().any(|note| note.starts_with("HQ.HUB keeps its own value")));

    trial.reload("").unwrap();
    assert_eq!(trial.intervals(), [("HQ.B".into(), Some(2000))]);
    trial.set(&["forward.hq.b", "DESTINATION_SERVICE=hq.c"]).unwrap();
    assert_eq!(trial.intervals(), [("HQ.C".into(), Some(9000))]);
}

#[test]
fn overrides_that_are_put_back_are_in_force_and_on_the_disk() {
    let mut trial = Trial::new("[peers]\n'HQ.HUB' = 'hub:1'");
    trial.set(&["HEALTH_AGE=1h"]).unwrap();
    let kept = serde_json::to_string(&trial.live.overrides()).unwrap();
    trial.set(&["peers.HQ.HUB=off", "HEALTH_AGE"]).unwrap();
    assert!(trial.live.current().peers.is_empty());

    let overrides: Overrides = serde_json::from_str(&kept).unwrap();
    trial.machine.with(|node| trial.live.replace_overrides(node, overrides.clone())).unwrap();
    assert_eq!(trial.live.current().peers[0].1.to_string(), "hub:1");
    assert!(trial.stored() == overrides);
}

#[test]
fn what_names_a_path_or_bears_on_trust_is_never_remote() {
    let allowed =
        ["FORWARDING_INTERVAL=1s", "peers.A.B=hub:1", "routes.*", "DESTINATION_SERVICE=A.B"];
    assert_eq!(LiveConfig::check_remote(&changes(&allowed)), Ok(()));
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
        let error = LiveConfig::check_remote(&changes(&["KEEP_ALIVE=1s", local])).unwrap_err();
        assert!(message(error).ends_with("only at the node itself"), "{local}");
    }
}

#[test]
#[cfg(all(feature = "nats", feature = "postgres"))]
fn no_password_or_token_in_a_url_is_shown() {
    let bridge = "[[from_nats]]\nqueue = 'q'\nurl = 'nats://hunter2@a:1,ada:hunter2@b:1'\n";
    let mut trial = Trial::new(&format!("{bridge}subject = 'a'\n{bridge}subject = 'b'"));
    let outcome = trial.set(&[
        "HISTORY_DATABASE=postgres://ada:hunter2@db/plant?password=hunter2",
        "from_nats.q#2.url=tls://ada:hunter2@c:1",
    ]);
    let shown = format!("{outcome:?} {:?} {:?}", trial.live.describe(), trial.live.current());
    let shown = format!("{shown} {:?}", trial.stored().redacted());
    assert!(!shown.contains("hunter2"), "{shown}");
    assert_eq!(trial.setting("from_nats.q#2.url").in_force.value.unwrap(), "tls://c:1");
}
