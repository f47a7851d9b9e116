//! Recording history, forwarding it, and filling its gaps. Each program that has these tests gives
//! them its own `database`, so they run with SQLite and with PostgreSQL.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use postroad_client::{Client, HistoryQuery, Sample, Value};

use crate::database;
use crate::support::{Node, Running, assert_fails, eventually, readings, second, text};

pub const HUB: &str = "HQ.HUB";
pub const WELL: &str = "FIELD.WELL7";

impl Node {
    #[track_caller]
    pub fn import(&self, file: &str) {
        let output = self.feed(&["history", "import", "-"], file.as_bytes());
        assert!(output.status.success(), "{}", text(&output.stderr));
    }

    /// Imports rows, and makes a message of them.
    fn seal(&self, rows: std::ops::Range<usize>) {
        self.import(&readings(rows));
        self.run(&["history", "flush"]);
    }

    pub fn export(&self, flags: &[&str]) -> String {
        self.run(&[&["history", "export"], flags].concat())
    }

    /// The ends and the cause of each gap.
    pub fn gaps(&self) -> Vec<[String; 3]> {
        let gaps: Vec<serde_json::Value> =
            serde_json::from_str(&self.run(&["history", "gaps", "--json"])).unwrap();
        let fields = |gap: &serde_json::Value| {
            ["from", "to", "cause"].map(|key| gap[key].as_str().unwrap().to_owned())
        };
        gaps.iter().map(fields).collect()
    }

    /// Imports rows, and makes a gap of them.
    pub fn lose(&self, rows: std::ops::Range<usize>) {
        self.seal(rows);
        self.run(&["history", "purge", HUB]);
    }

    /// Asks the well for all of time.
    pub fn request_all(&self) {
        let from = "2000-01-01T00:00:00Z";
        let to = "2030-01-01T00:00:00Z";
        self.run(&["history", "request", WELL, "--from", from, "--to", to]);
    }

    /// Kills it, and starts it with no database left.
    fn restart_without_its_database(&mut self) {
        self.export(&[]);
        self.kill();
        database::erase(self);
        self.restart();
        assert_eq!(self.export(&[]).lines().count(), 1);
    }

    #[track_caller]
    pub fn catches_up_with(&self, source: &Node) {
        let expected = source.export(&[]);
        eventually("the histories agree", || self.export(&[]) == expected);
    }
}

pub fn gap(first: usize, last: usize, cause: &str) -> [String; 3] {
    [second(first), second(last), cause.to_owned()]
}

pub fn source(name: &str, to: &Node, settings: &[&str]) -> Node {
    let peer = to.as_peer();
    let mut flags = vec!["--peer", &peer, "--forward", to.name()];
    flags.extend(settings.iter().flat_map(|setting| ["--set", setting]));
    database::start(name, &flags)
}

/// A hub that is not running, and a well that forwards to it.
pub fn outage(settings: &[&str]) -> (Node, Node) {
    let mut hub = database::start(HUB, &[]);
    hub.kill();
    let well = source(WELL, &hub, &[&["FORWARDING_INTERVAL=off"], settings].concat());
    (hub, well)
}

#[test]
fn acknowledged_samples_outlive_kills_at_both_ends_and_none_is_doubled() {
    let mut hub = database::start(HUB, &[]);
    let mut well = source(WELL, &hub, &["FORWARDING_INTERVAL=100ms"]);
    for round in 0..6 {
        well.import(&readings(round * 20_000..(round + 1) * 20_000));
        if round % 2 == 0 { &mut well } else { &mut hub }.restart();
    }
    let exported = well.export(&[]);
    assert_eq!(exported.lines().count(), 1 + 240_000);
    assert!(exported.starts_with("point,time,value,quality\nflow,2023-11-14T22:13:20Z,0.5,0\n"));
    hub.catches_up_with(&well);
    assert!(hub.gaps().is_empty() && well.gaps().is_empty());
    assert!(!(hub.log() + &well.log()).contains("lacks history"));
    eventually("the stores let go", || {
        [&hub, &well].map(|node| node.status()["ledger"]["queued"] == 0) == [true; 2]
    });
}

#[tokio::test]
async fn every_kind_of_value_crosses_to_the_bit_and_can_be_queried_in_sql() {
    let hub = database::start(HUB, &[]);
    let well = source(WELL, &hub, &["FORWARDING_INTERVAL=0s"]);
    let floats =
        [0.0, -0.0, f64::from_bits(1), f64::from_bits(!0), f64::NAN, f64::NEG_INFINITY, 2.0];
    let long = "é".repeat(30_000);
    let others = [
        Value::Integer(i64::MIN),
        Value::Boolean(true),
        Value::Text("=1+1\0\n"),
        Value::Text(&long),
    ];
    let values = floats.map(Value::Float).into_iter().chain(others);
    let sample = |(at, value)| Sample {
        point: "a, \"b\"",
        time: at - 3,
        value,
        quality: u32::MAX - at as u32,
    };
    let samples: Vec<_> = (0_i64..).zip(values).map(sample).collect();
    Client::connect(&well.address).await.unwrap().record(&samples).await.unwrap();
    hub.catches_up_with(&well);

    let copy = database::start("HQ.COPY", &[]);
    copy.import(&hub.export(&[]));
    let mut client = Client::connect(&copy.address).await.unwrap();
    let page = client.export_history(&HistoryQuery::default()).next_page().await.unwrap().unwrap();
    assert_eq!(page.samples().map(|sourced| sourced.sample).collect::<Vec<_>>(), samples);

    assert_eq!(
        database::ask_for_the_sample_at_3_ns(&hub),
        "FIELD.WELL7 1970-01-01T00:00:00.000Z 2.0"
    );
}

#[test]
fn two_sites_keep_their_own_points_and_a_cycle_circulates_nothing() {
    let mut hub = database::start(HUB, &["--set", "FORWARDING_INTERVAL=0s"]);
    let spare = source("HQ.SPARE", &hub, &[]);
    hub.arguments.extend(["--forward", "HQ.SPARE"].map(String::from));
    hub.restart();
    let wells = [WELL, "FIELD.WELL8"].map(|name| source(name, &hub, &["FORWARDING_INTERVAL=0s"]));
    wells[0].import(&readings(0..2));
    spare.catches_up_with(&wells[0]);
    wells[1].import(&readings(1..3));
    eventually("both arrive", || spare.export(&[]).lines().count() == 9);
    assert_eq!(spare.export(&["--source", "field.well8"]), wells[1].export(&[]));
    let first = second(1);
    let last = second(2);
    assert_eq!(
        hub.export(&["--point", "f*", "--from", &first, "--to", &last]),
        format!(
            "point,time,value,quality\n{WELL}/flow,{first},1.5,0\n\
             FIELD.WELL8/flow,{first},1.5,0\nFIELD.WELL8/flow,{last},2.5,0\n"
        )
    );
    assert_eq!(spare.status()["ledger"]["accepted"], 2, "it sent them back");
}

#[test]
fn what_a_full_backlog_drops_is_a_gap_at_both_ends_until_the_destination_asks_for_it() {
    let (mut hub, mut well) = outage(&["FORWARDING_MAX_BACKLOG=2"]);
    (0..5).for_each(|round| well.seal(round * 10..round * 10 + 10));
    well.restart();
    assert_eq!(well.gaps(), [gap(0, 29, "backlog")]);
    hub.restart();
    eventually("the rest arrives", || hub.export(&[]) == well.export(&["--from", &second(30)]));
    eventually("it is told", || hub.gaps() == [gap(0, 29, "backlog")]);
    assert_eq!(well.gaps(), hub.gaps());

    hub.run(&["history", "request", WELL, "--from", &second(0), "--to", &second(29)]);
    eventually("it is settled", || hub.gaps().is_empty() && well.gaps().is_empty());
    assert_eq!(hub.export(&[]), well.export(&[]));
}

#[test]
fn a_resend_fills_what_expired_or_was_purged_and_the_latest_write_wins() {
    let (mut hub, well) = outage(&["FORWARDING_QUEUE_EXPIRATION=200ms"]);
    well.seal(0..30_000);
    eventually("it expires", || well.status()["forwarding"][0]["messages"] == 0);
    well.import(&readings(30_000..30_010));
    assert_eq!(well.run(&["history", "purge", HUB]), "purged 20 samples for HQ.HUB\n");
    assert_eq!(well.gaps(), [gap(0, 29_999, "expired"), gap(30_000, 30_009, "purged")]);
    well.run(&["history", "resend", HUB, "--from", &second(0), "--to", &second(30_009)]);
    eventually("it is queued", || well.gaps().is_empty());

    // This import overtakes the refill, which has the older value.
    well.import(&format!("time,flow\n{},-1.5\n", second(7)));
    hub.restart();
    eventually("the link is up", || well.status()["peers"][0]["state"] == "up");
    well.run(&["history", "flush"]);
    hub.catches_up_with(&well);
    assert!(hub.export(&[]).contains(",-1.5,"));
    eventually("it is settled", || hub.gaps().is_empty());
}

#[test]
fn a_refill_leaves_open_a_gap_that_only_a_lost_database_knew() {
    let (mut hub, mut well) = outage(&[]);
    well.lose(0..10);
    hub.restart();
    eventually("it is told", || hub.gaps() == [gap(0, 9, "purged")]);
    eventually("the store lets go", || well.status()["ledger"]["queued"] == 0);
    hub.kill();
    well.restart_without_its_database();
    well.lose(20..21);
    hub.restart();
    eventually("it is told again", || hub.gaps().len() == 2 && well.gaps().len() == 1);
    hub.request_all();
    eventually("one is settled", || hub.gaps().len() < 2);
    assert_eq!(hub.gaps(), [gap(0, 9, "purged")]);
    assert_eq!(hub.export(&[]), well.export(&[]));
    assert!(well.log().contains("any gap that HQ.HUB has from then stays open"), "{}", well.log());
}

#[test]
fn a_refill_leaves_open_the_part_of_a_gap_whose_samples_a_lost_database_had() {
    // When the database goes, those samples are in a gap, in a message, or pending.
    for leave in [Node::lose, Node::seal, |node: &Node, rows| node.import(&readings(rows))] {
        let (mut hub, mut well) = outage(&[]);
        leave(&well, 0..10);
        well.export(&[]);
        // The new queue is committed after the store has heard that the database has the samples.
        well.run(&["queue", "create", "q"]);
        well.restart_without_its_database();
        well.lose(10..20);
        hub.restart();
        eventually("it is told", || hub.gaps() == [gap(0, 19, "purged")]);
        hub.request_all();
        eventually("some is settled", || hub.gaps() != [gap(0, 19, "purged")]);
        assert_eq!(hub.gaps(), [gap(0, 9, "purged")]);
        eventually("both ends agree", || well.gaps() == hub.gaps());
        assert_eq!(hub.export(&[]), well.export(&[]));
        assert!(well.log().contains("cannot fill the gap of HQ.HUB"), "{}", well.log());
    }
}

#[test]
fn a_node_with_no_database_shows_its_gaps_and_hands_them_to_a_later_one() {
    let (mut hub, mut well) = outage(&["HISTORY_DATABASE=off"]);
    well.lose(0..10);
    assert_eq!(well.gaps(), [gap(0, 9, "purged")]);
    hub.restart();
    eventually("it is told", || hub.gaps() == [gap(0, 9, "purged")]);
    well.restart();
    assert_eq!(well.gaps(), hub.gaps());
    hub.request_all();
    eventually("it says why not", || well.log().contains("HQ.HUB: HISTORY_DATABASE is off"));

    well.arguments.truncate(well.arguments.len() - 2);
    well.restart();
    eventually("it tries", || well.log().contains("cannot fill the gap of HQ.HUB"));
    assert!(well.log().contains("the database has no samples there"), "{}", well.log());
    eventually("the store lets go", || well.status()["ledger"]["queued"] == 0);
    assert_eq!([well.gaps(), hub.gaps()], [[gap(0, 9, "purged")], [gap(0, 9, "purged")]]);
}

#[test]
fn a_node_with_no_database_keeps_only_its_latest_gaps() {
    let hub = database::start(HUB, &[]);
    let well = source(WELL, &hub, &["FORWARDING_INTERVAL=off", "HISTORY_DATABASE=off"]);
    for row in 0..260 {
        well.import(&readings(row..row + 1));
        well.run(&["history", "purge", HUB]);
        eventually("it is told", || well.status()["forwarding"][0]["dropped"] == 0);
    }
    eventually("the oldest go", || well.gaps().len() == 256);
    assert_eq!(well.gaps()[0], gap(4, 4, "purged"));
}

#[test]
fn a_refill_leaves_open_what_retention_deleted_even_once_that_is_off() {
    let (mut hub, mut well) = outage(&["HISTORY_RETENTION=1s"]);
    well.lose(0..10);
    eventually("they expire", || well.export(&[]).lines().count() == 1);
    well.arguments.truncate(well.arguments.len() - 2);
    well.restart();
    well.lose(10..20);
    hub.restart();
    eventually("it is told", || hub.gaps() == [gap(0, 19, "purged")]);
    hub.request_all();
    eventually("some is settled", || hub.gaps() != [gap(0, 19, "purged")]);
    assert_eq!(hub.gaps(), [gap(0, 9, "purged")]);
}

#[cfg(unix)]
#[test]
fn a_queue_in_memory_is_saved_at_a_stop_loaded_once_and_a_gap_after_a_crash() {
    let (mut hub, mut well) = outage(&["FORWARDING_STORAGE=memory"]);
    let file = well.folder().join("HistoryForwardQueue_[0000]HQ.HUB.dat");
    well.seal(0..10);
    well.restart();
    well.import(&readings(10..20));
    well.stop();
    let mut damaged = std::fs::read(&file).unwrap();
    damaged[20] ^= 1;
    std::fs::write(&file, &damaged).unwrap();
    well.restart();
    assert_eq!(std::fs::read(file.with_extension("dat.1.unused")).unwrap(), damaged);
    assert_eq!(well.gaps(), [gap(0, 19, "crash")]);

    well.seal(20..30);
    well.stop();
    let saved = std::fs::read(&file).unwrap();
    hub.restart();
    well.restart();
    assert!(!file.exists());
    eventually("it arrives", || hub.export(&[]) == well.export(&["--from", &second(20)]));
    eventually("it is acknowledged", || well.status()["peers"][0]["backlog"] == 0);
    hub.kill();
    well.stop();
    std::fs::write(&file, saved).unwrap();
    well.restart();
    assert!(well.log().contains("has been loaded before"), "{}", well.log());
    assert_eq!(well.status()["forwarding"][0]["messages"], 0);
    assert_eq!(well.gaps(), [gap(0, 19, "crash")]);
}

#[test]
fn a_follower_misses_no_late_sample_and_sees_no_repeat() {
    let node = database::start(WELL, &[]);
    node.import(&readings(5..6));
    let first = node.attempt(&["history", "export", "--after", "0"]);
    let cursor = text(&first.stderr).trim().strip_prefix("cursor: ").unwrap().to_owned();
    let mut command =
        node.command(&["history", "export", "--follow", "--point", "flow", "--after", &cursor]);
    let mut follower = Running(command.stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(follower.0.stdout.take().unwrap()).lines().skip(1);
    node.import(&readings(4..6));
    node.import(&readings(1..2));
    for number in [4, 1] {
        assert_eq!(lines.next().unwrap().unwrap(), format!("flow,{},{number}.5,0", second(number)));
    }
    let other = database::start(HUB, &[]);
    assert_fails(other.attempt(&["history", "export", "--after", &cursor]), 1, "another database");
}

#[test]
fn a_follower_renames_no_point_when_a_second_source_appears() {
    let hub = database::start(HUB, &[]);
    hub.import(&readings(0..1));
    let follow = |flags: &[&str]| {
        let mut command = hub.command(&[&["history", "export", "--follow"], flags].concat());
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines().skip(1);
        let notes = BufReader::new(child.stderr.take().unwrap()).lines();
        (Running(child), lines.map(Result::unwrap), notes.map(Result::unwrap))
    };
    let (_all, mut lines, mut notes) = follow(&["--point", "flow"]);
    let (_one, mut its_lines, mut its_notes) = follow(&["--point", "flow", "--source", WELL]);
    assert_eq!(lines.next().unwrap(), format!("flow,{},0.5,0", second(0)));
    assert!(its_notes.next().unwrap().contains("no samples from FIELD.WELL7"));

    let well = source(WELL, &hub, &["FORWARDING_INTERVAL=0s"]);
    well.import(&readings(1..2));
    assert_eq!(lines.next().unwrap(), format!("{WELL}/flow,{},1.5,0", second(1)));
    assert!(notes.next().unwrap().contains("HQ.HUB keep their plain names"));
    assert_eq!(its_lines.next().unwrap(), format!("flow,{},1.5,0", second(1)));
    hub.import(&readings(2..3));
    assert_eq!(lines.next().unwrap(), format!("flow,{},2.5,0", second(2)));
}

#[test]
fn export_reads_names_and_dates_as_other_commands_do_and_refuses_wrong_ones() {
    let node = database::start(WELL, &[]);
    node.import("time,flow,Flow\n2024-01-02,1.5,0.5\n2024-02-01,2.5,0.5\n");
    let flow = node.export(&["--point", "flow"]);
    assert_eq!(flow.lines().count(), 3);
    for glob in ["field.well7/flow", "f*.well?/f*", "[0000]Field.Well7/flow"] {
        assert_eq!(node.export(&["--point", glob]), flow, "{glob}");
        assert_eq!(node.export(&["--point", glob, "--after", "0"]), flow, "{glob}");
    }
    let export = |flags: &[&str]| node.attempt(&[&["history", "export"], flags].concat());
    assert_fails(export(&["--source", "field.typo"]), 1, "no samples from FIELD.TYPO");
    assert_fails(export(&["--source", "field.typo", "--after", "0"]), 1, "no samples from");
    assert_fails(export(&["--after", "junk"]), 2, "what an earlier export printed");

    assert_fails(export(&["--from", "01/02/2024"]), 2, "--date-order");
    let from = |order| node.export(&["--from", "01/02/2024", "--date-order", order]);
    assert_eq!(["dmy", "mdy"].map(|order| from(order).lines().count()), [3, 5]);
    for verb in ["resend", "request"] {
        let range = ["--from", "01/02/2024", "--to", "2024-03-01T00:00:00Z", "--date-order", "dmy"];
        let said = node.run(&[&["history", verb, HUB], &range[..]].concat());
        assert!(said.contains("2024-02-01T00:00:00Z to 2024-03-01T00:00:00Z"), "{said}");
    }
}

#[test]
fn a_bad_file_imports_nothing_and_a_full_store_says_what_went_in() {
    let (_hub, well) =
        outage(&["NODE_QUOTA=300KiB", "HISTORY_DATABASE=off", "FORWARDING_MESSAGE_SIZE=1MiB"]);
    let import = |file: &str| well.feed(&["history", "import", "-"], file.as_bytes());
    assert_fails(import(&(readings(0..20_000) + "yesterday,1,2\n")), 1, "line 20002");
    assert_fails(import("time,flow\n01/02/2024,1\n"), 1, "--date-order");
    assert_eq!(well.status()["ledger"]["accepted"], 0);
    assert_fails(well.attempt(&["history", "points"]), 1, "HISTORY_DATABASE is off");

    let output = import(&readings(0..400_000));
    let message = text(&output.stderr);
    assert_fails(output, 1, "at its quota");
    let accepted = message.split("the first ").nth(1).unwrap().split(' ').next().unwrap();
    let last_line = accepted.parse::<u64>().unwrap() / 2 + 1;
    assert!(message.contains(&format!("up to line {last_line}, and no others")), "{message}");
    assert_eq!(
        well.run(&["history", "purge", HUB]),
        format!("purged {accepted} samples for HQ.HUB\n")
    );
}

#[test]
fn retention_removes_only_what_is_older() {
    let mut node = database::start(WELL, &["--set", "HISTORY_RETENTION=1d"]);
    let now = jiff::Timestamp::now().round(jiff::Unit::Second).unwrap();
    node.import(&format!("{}{now},1.5,2.5\n", readings(0..20_000)));
    node.export(&[]);
    node.restart();
    let expected = format!("point,time,value,quality\nflow,{now},1.5,0\npressure,{now},2.5,0\n");
    eventually("the old ones go", || node.export(&[]) == expected);
}

#[test]
fn retention_logs_what_it_deletes_and_an_import_says_what_is_too_old() {
    let node = database::start(WELL, &["--set", "HISTORY_RETENTION=2s"]);
    let file = format!("{}2200-01-01T00:00:00Z,1.5,2.5\n", readings(0..10));
    let output = node.feed(&["history", "import", "-", "--json"], file.as_bytes());
    let said: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(said, serde_json::json!({ "samples": 22, "older_than_retention": 20, "notes": [] }));
    assert!(text(&output.stderr).contains("the node will delete 20 samples"), "{output:?}");
    let line = format!("retention deleted 20 samples, from {} to {}", second(0), second(9));
    eventually("it is logged", || node.log().contains(&line));
    assert_eq!(node.export(&[]).lines().count(), 3);
}

#[test]
fn a_site_started_without_its_destination_says_so_and_later_sends_what_it_recorded() {
    let hub = database::start(HUB, &[]);
    let mut well = source(WELL, &hub, &["FORWARDING_INTERVAL=0s"]);
    well.import(&readings(0..10));
    hub.catches_up_with(&well);
    let forwarding = well.arguments.clone();
    let mut without = forwarding.clone();
    let at = without.iter().position(|flag| flag == "--forward").unwrap();
    without.drain(at..at + 2);
    let stop_forwarding = |well: &mut Node| {
        well.arguments = without.clone();
        well.restart();
        eventually("it has stopped", || well.status()["forwarding"] == serde_json::json!([]));
    };

    stop_forwarding(&mut well);
    assert!(well.log().contains("has stopped forwarding history to HQ.HUB"), "{}", well.log());
    well.import(&readings(10..20));
    eventually("it shows the gap", || well.gaps() == [gap(10, 19, "stopped")]);
    let health: serde_json::Value = serde_json::from_str(&well.run(&["health", "--json"])).unwrap();
    assert_eq!(
        [&health["warnings"][0]["kind"], &health["warnings"][0]["name"]],
        ["forwarding", HUB]
    );
    for command in ["health", "status"] {
        assert!(well.run(&[command]).contains("warning: this node has stopped forwarding"));
    }
    assert_eq!(hub.export(&[]).lines().count(), 21);

    well.arguments = forwarding;
    well.restart();
    hub.catches_up_with(&well);
    eventually("the gap closes", || hub.gaps().is_empty() && well.gaps().is_empty());
    assert!(!well.run(&["health"]).contains("forwarding"));

    stop_forwarding(&mut well);
    well.run(&["history", "purge", HUB]);
    assert!(!well.run(&["health"]).contains("forwarding"));
}
