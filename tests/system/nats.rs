//! Bridges to and from JetStream.

use async_nats::HeaderMap;
use async_nats::jetstream::consumer::pull::OrderedConfig;
use async_nats::jetstream::stream::{Config, DiscardPolicy, Info, RetentionPolicy};
use async_nats::jetstream::{self, Context};
use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::history::{HUB, WELL};
use crate::servers::{Nats, NatsVersion};
use crate::support::{Node, eventually, numbered_lines, text};

/// Makes each function a test against each version of the server.
macro_rules! against_both_versions {
    ($($test:ident),+ $(,)?) => {
        mod installed {
            $(#[test] fn $test() { super::$test(crate::servers::NatsVersion::Installed) })+
        }
        mod newest {
            $(#[test] fn $test() { super::$test(crate::servers::NatsVersion::Newest) })+
        }
    };
}
pub(crate) use against_both_versions;

against_both_versions!(
    a_message_goes_through_a_stream_with_its_id_properties_and_headers,
    messages_wait_for_a_missing_or_full_stream_and_one_that_is_too_large_is_a_dead_letter,
    a_message_whose_time_runs_out_while_the_stream_is_full_is_not_published,
    a_work_queue_keeps_what_the_node_has_not_taken_and_feeds_a_site_in_order,
    a_message_that_the_node_can_never_take_is_named_and_stays_in_its_stream,
    a_bridge_that_would_take_the_wrong_messages_or_only_some_is_held_up,
    everything_crosses_from_a_stream_of_three_replicas_however_its_pulls_end,
    what_a_stream_took_before_a_crash_is_not_published_again_after_its_duplicate_window,
);

/// A client that connects for each thing that it does.
pub struct Streams {
    runtime: Runtime,
    pub url: String,
}

pub fn stream(name: &str, replicas: usize) -> Config {
    let subjects = vec![format!("{name}.>")];
    Config { name: name.to_owned(), subjects, num_replicas: replicas, ..Config::default() }
}

impl Streams {
    pub fn at(servers: &[Nats]) -> Self {
        let url = servers.iter().map(Nats::url).collect::<Vec<_>>().join(",");
        Self {
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap(),
            url,
        }
    }

    /// Tries until it works, as it will once the servers have a leader.
    #[track_caller]
    fn with<T>(&self, work: impl AsyncFn(Context) -> anyhow::Result<T>) -> T {
        let (urls, mut output): (Vec<_>, _) = (self.url.split(',').collect(), None);
        eventually("NATS answers", || {
            let options =
                async_nats::ConnectOptions::with_user_and_password("hub".into(), "s3cr@t".into());
            let attempt = async { work(jetstream::new(options.connect(&urls).await?)).await };
            output = self.runtime.block_on(attempt).inspect_err(|error| eprintln!("{error}")).ok();
            output.is_some()
        });
        output.unwrap()
    }

    pub fn set(&self, config: &Config) {
        self.with(async |jetstream| match jetstream.create_stream(config).await {
            Ok(_) => Ok(()),
            Err(_) => Ok(jetstream.update_stream(config).await.map(drop)?),
        })
    }

    pub fn info(&self, stream: &str) -> Info {
        self.with(async |jetstream| Ok(jetstream.get_stream(stream).await?.cached_info().clone()))
    }

    pub fn read(&self, stream: &str) -> Vec<async_nats::Message> {
        self.with(async |jetstream| {
            let stream = jetstream.get_stream(stream).await?;
            let mut all = Vec::new();
            let mut messages =
                stream.create_consumer(OrderedConfig::default()).await?.messages().await?;
            while all.len() < stream.cached_info().state.messages as usize {
                let next =
                    tokio::time::timeout(std::time::Duration::from_secs(10), messages.next());
                all.push(next.await?.unwrap()?.message);
            }
            Ok(all)
        })
    }

    /// Each body is its own id, so a retry doubles none.
    pub fn publish(&self, subject: &str, headers: &[(&str, &str)], lines: &str) {
        self.with(async |jetstream| {
            let mut answers = Vec::new();
            for body in lines.lines() {
                let mut all = HeaderMap::new();
                all.insert("Nats-Msg-Id", format!("{subject} {body:.40}"));
                headers.iter().for_each(|(name, value)| all.append(*name, *value));
                answers.push(
                    jetstream
                        .publish_with_headers(subject.to_owned(), all, body.to_owned().into())
                        .await?,
                );
            }
            for answer in answers {
                anyhow::ensure!(answer.await?.sequence > 0);
            }
            Ok(())
        })
    }

    pub fn bridge(&self, table: &str, queue: &str, subject: &str) -> String {
        format!("[[{table}]]\nqueue = '{queue}'\nurl = '{}'\nsubject = '{subject}'\n", self.url)
    }
}

fn alone(version: NatsVersion, settings: &str) -> ([Nats; 1], Streams, Node) {
    let servers = [Nats::of_version(version, tempfile::tempdir().unwrap(), "alone", settings)];
    let hub = Node::start(HUB, &[]);
    ["in", "out"].iter().for_each(|queue| _ = hub.run(&["queue", "create", queue]));
    let streams = Streams::at(&servers);
    (servers, streams, hub)
}

#[track_caller]
fn await_error(node: &Node, cause: &str) {
    let error = || node.status()["bridges"][0]["error"].as_str().unwrap_or_default().to_owned();
    eventually(cause, || error().contains(cause));
    assert_eq!(node.status()["problems"][0]["kind"], "bridge");
}

fn a_message_goes_through_a_stream_with_its_id_properties_and_headers(version: NatsVersion) {
    let (_servers, mut streams, mut hub) =
        alone(version, "authorization { user: hub, password: 's3cr@t' }");
    streams.set(&stream("a", 1));
    streams.url = streams.url.replace("//", "//hub:s3cr%40t@");
    hub.configure(
        &(streams.bridge("to_nats", "out", "a.b") + &streams.bridge("from_nats", "in", "a.*")),
    );
    let label = "Nats-Msg-Id: 1\r\né";
    let flags = ["--priority", "6", "--label", label, "--correlation-id", "c1", "--ttl", "1h"];
    let headers = ["--header", "Nats-Rollup=all", "--header", "unit=bar"];
    hub.run(&[&["send", "out", "body"], &flags[..], &headers].concat());
    let back = hub.objects(&["receive", "in", "--timeout", "120s"]).remove(0);
    assert!(back["body"] == "body" && back["priority"] == 6 && back["label"] == label, "{back}");
    assert!(back["correlation_id"] == "c1" && back["headers"]["Nats-Subject"] == "a.b", "{back}");
    assert!(back["headers"]["Nats-Rollup"] == "all" && back["headers"]["unit"] == "bar", "{back}");

    let headers = streams.read("a").remove(0).headers.unwrap();
    let header = |name: &str| headers.get(name).unwrap().as_str();
    assert_eq!(
        [header("Postroad-Sender"), header("Postroad-Priority"), header("unit")],
        [HUB, "6", "bar"]
    );
    assert!(header("Nats-Msg-Id").parse::<postroad_core::MessageId>().is_ok());

    streams.publish("a.c", &[("Postroad-Priority", "9"), ("Postroad-Express", "true")], "odd");
    let odd = hub.objects(&["receive", "in", "--timeout", "120s"]).remove(0);
    assert!(odd["headers"]["Postroad-Priority"] == "9" && odd["express"] != true, "{odd}");
    eventually("both are counted", || hub.status()["bridges"][1]["carried"] == 2);
    assert!(!(hub.log() + &hub.status().to_string()).contains("s3cr"));

    assert!(
        hub.feed(&["send", "out", "--transaction", "--lines", "-"], b"a\nb\n").status.success()
    );
    let back = hub.objects(&["receive", "in", "--count", "2", "--timeout", "120s"]);
    let published = streams.read("a").pop().unwrap().headers.unwrap();
    let [id, first, last, messages] = ["Sent", "First", "Last", "Messages"]
        .map(|word| published.get(format!("Postroad-{word}-In-Transaction")).unwrap().as_str());
    assert_eq!([first, last, messages], ["false", "true", "2"]);
    // What comes from a stream was sent in no transaction of the node's.
    assert!(
        back[0]["headers"]["Postroad-Sent-In-Transaction"] == id
            && back[0]["transaction"].is_null()
    );
}

fn messages_wait_for_a_missing_or_full_stream_and_one_that_is_too_large_is_a_dead_letter(
    version: NatsVersion,
) {
    let (mut servers, streams, mut hub) = alone(version, "max_payload: 4096");
    hub.configure(&streams.bridge("to_nats", "out", "a.b"));
    let [large, huge] = [2000, 5000].map(|bytes| "x".repeat(bytes) + "\n");
    hub.send_lines(
        "out",
        &[numbered_lines(0..5), large.clone(), huge.clone(), numbered_lines(5..20)].concat(),
    );
    await_error(&hub, "cannot find a stream with the subject a.b");
    let limited = Config { max_message_size: 1024, discard: DiscardPolicy::New, ..stream("a", 1) };
    streams.set(&Config { max_messages: 10, ..limited.clone() });
    await_error(&hub, "maximum messages exceeded");
    streams.set(&limited);
    eventually("it drains", || hub.queue("out")["messages"] == 0);
    assert_eq!(hub.receive("system$;deadletter", 2), large + &huge);

    servers[0].kill();
    await_error(&hub, "cannot connect");
    hub.send_lines("out", &numbered_lines(20..30));
    servers[0].start();
    eventually("it drains again", || {
        hub.queue("out")["messages"] == 0 && hub.status()["healthy"] == true
    });
    let bodies: String =
        streams.read("a").iter().map(|message| text(&message.payload) + "\n").collect();
    assert_eq!(bodies, numbered_lines(0..30));
}

fn a_message_whose_time_runs_out_while_the_stream_is_full_is_not_published(version: NatsVersion) {
    let (_servers, streams, mut hub) = alone(version, "");
    let full = Config { max_messages: 1, discard: DiscardPolicy::New, ..stream("a", 1) };
    streams.set(&full);
    streams.publish("a.b", &[], "first");
    hub.configure(&streams.bridge("to_nats", "out", "a.b"));
    hub.run(&["send", "out", "open the valve", "--ttl", "2s"]);
    assert_eq!(hub.receive("system$;deadletter", 1), "open the valve\n");
    assert_eq!(hub.queue("out")["ledger"]["expired"], 1);
}

fn a_work_queue_keeps_what_the_node_has_not_taken_and_feeds_a_site_in_order(version: NatsVersion) {
    let (_servers, streams, mut hub) = alone(version, "");
    streams.set(&Config { retention: RetentionPolicy::WorkQueue, ..stream("a", 1) });
    hub.configure(&format!(
        "PEER_QUOTA_MESSAGES = 100\n{}",
        streams.bridge("from_nats", &format!("{WELL}/q"), "a.b")
    ));
    streams.publish("a.b", &[], &numbered_lines(0..500));
    await_error(&hub, "quota");
    eventually("it has only the rest", || streams.info("a").state.messages == 400);
    let well = Node::with_queue(&[]);
    hub.arguments.extend(["--peer".to_owned(), well.as_peer()]);
    hub.restart();
    assert_eq!(well.receive("q", 500), numbered_lines(0..500));
    eventually("it has none", || streams.info("a").state.messages == 0);
    assert_eq!(well.queue("q")["ledger"]["accepted"], 500);
}

fn a_message_that_the_node_can_never_take_is_named_and_stays_in_its_stream(version: NatsVersion) {
    let (_servers, streams, mut hub) = alone(version, "");
    streams.set(&stream("a", 1));
    streams.publish("a.b", &[], &format!("one\n{}\nthree", "x".repeat(3000)));
    let bridge = streams.bridge("from_nats", "in", "a.b");
    hub.configure(&format!("MESSAGE_SIZE_MAX = 2000\n{bridge}"));
    await_error(&hub, "message 2 of the stream cannot be taken");
    streams.with(async |jetstream| Ok(jetstream.get_stream("a").await?.delete_message(2).await?));
    assert_eq!(hub.receive("in", 2), "one\nthree\n");
}

fn a_bridge_that_would_take_the_wrong_messages_or_only_some_is_held_up(version: NatsVersion) {
    let (_servers, streams, mut hub) = alone(version, "");
    ["a", "b"].iter().for_each(|name| streams.set(&stream(name, 1)));
    streams.publish("a.1", &[], "one");
    hub.configure(&(streams.bridge("from_nats", "in", "a.1") + "consumer = 'c'"));
    assert_eq!(hub.receive("in", 1), "one\n");
    for (table, subject, more, cause) in [
        ("from_nats", "a.2", "consumer = 'c'", "its filter is 'a.1'"),
        ("from_nats", "*.1", "", "several streams"),
        ("to_nats", "b.1", "stream = 'a'", "not a subject of the stream a"),
    ] {
        hub.configure(&(streams.bridge(table, "in", subject) + more));
        await_error(&hub, cause);
    }
}

fn everything_crosses_from_a_stream_of_three_replicas_however_its_pulls_end(version: NatsVersion) {
    let cluster = Nats::cluster_of_version(version, || tempfile::tempdir().unwrap());
    let streams = Streams::at(&cluster);
    let mut hub = Node::start(HUB, &[]);
    let large = |numbers: std::ops::Range<usize>| -> String {
        numbers.map(|number| format!("{number} {}\n", "x".repeat(500_000))).collect()
    };
    // A pull ends when it has its count of messages, when it has its bytes, or when there are no more.
    let loads = [
        ("many", RetentionPolicy::Limits, numbered_lines(0..10_000)),
        ("large", RetentionPolicy::Limits, large(0..40)),
        ("work", RetentionPolicy::WorkQueue, numbered_lines(0..5000)),
    ];
    let mut bridges = String::new();
    for (name, retention, lines) in &loads {
        hub.run(&["queue", "create", name]);
        streams.set(&Config { retention: *retention, ..stream(name, 3) });
        for some in Vec::from_iter(lines.lines()).chunks(2000) {
            streams.publish(&format!("{name}.in"), &[], &some.join("\n"));
        }
        bridges += &streams.bridge("from_nats", name, &format!("{name}.in"));
    }
    hub.configure(&bridges);
    for (name, _, lines) in &loads {
        assert!(hub.receive(name, lines.lines().count()) == *lines, "{name}");
    }
    for number in 10_000..10_020 {
        streams.publish("many.in", &[], &numbered_lines(number..number + 1));
    }
    assert_eq!(hub.receive("many", 20), numbered_lines(10_000..10_020));
    let log = hub.log();
    assert!(!log.contains("Batch Completed") && !log.contains("MaxBytes"), "{log}");
}

/// The installed server is too old to have `filter_subjects`.
#[test]
fn bridges_that_are_added_changed_and_removed_under_traffic_lose_and_double_nothing() {
    let (_servers, streams, hub) = alone(NatsVersion::Installed, "");
    streams.set(&stream("orders", 1));
    let set = |values: &[&str]| hub.run(&[&["config", "set"], values].concat());
    for (table, queue) in [("to_nats", "out"), ("from_nats", "in")] {
        let values =
            ["url=-", "subject=orders.new"].map(|field| format!("{table}.{queue}.{field}"));
        let output = hub.feed(&["config", "set", &values[0], &values[1]], streams.url.as_bytes());
        assert!(output.status.success(), "{output:?}");
    }
    for round in 0..4 {
        hub.send_lines("out", &numbered_lines(500 * round..500 * (round + 1)));
        set(&[&format!("to_nats.out.in_flight={}", round + 2)]);
    }
    assert_eq!(hub.receive("in", 2000), numbered_lines(0..2000));
    assert_eq!(streams.info("orders").state.messages, 2000);
    // The inbound bridge has run all along.
    eventually("it has counted all", || hub.status()["bridges"][0]["carried"] == 2000);

    set(&["to_nats.out=off"]);
    assert_eq!(hub.status()["bridges"].as_array().unwrap().len(), 1);
    hub.run(&["send", "out", "waits"]);
    set(&["to_nats.out=on"]);
    assert_eq!(hub.receive("in", 1), "waits\n");
}

#[test]
fn a_consumer_that_was_made_with_a_list_of_filters_is_used() {
    let (_servers, streams, mut hub) = alone(NatsVersion::Newest, "");
    streams.set(&stream("a", 1));
    for (name, filters) in [("one", &["a.1"][..]), ("two", &["a.2", "a.3"])] {
        let config =
            json!({ "durable_name": name, "ack_policy": "explicit", "filter_subjects": filters });
        let request = json!({ "stream_name": "a", "config": config });
        let subject = format!("CONSUMER.CREATE.a.{name}");
        let made: Value = streams
            .with(async |jetstream| Ok(jetstream.request(subject.clone(), &request).await?));
        assert!(made["error"].is_null(), "{made}");
    }
    (1..=4).for_each(|number| streams.publish(&format!("a.{number}"), &[], &number.to_string()));
    hub.configure(&(streams.bridge("from_nats", "in", "a.2") + "consumer = 'two'"));
    await_error(&hub, "its filter 'a.3' is not within");
    hub.configure(&(streams.bridge("from_nats", "in", "a.1") + "consumer = 'one'"));
    assert_eq!(hub.receive("in", 1), "1\n");
    hub.configure(&(streams.bridge("from_nats", "in", "a.*") + "consumer = 'two'"));
    assert_eq!(hub.receive("in", 2), "2\n3\n");
}

fn what_a_stream_took_before_a_crash_is_not_published_again_after_its_duplicate_window(
    version: NatsVersion,
) {
    let (_servers, streams, mut hub) = alone(version, "");
    let duplicate_window = std::time::Duration::from_millis(100);
    streams.set(&Config { duplicate_window, ..stream("a", 1) });
    hub.run(&["queue", "set", "out", "--journal"]);
    hub.send_lines("out", &numbered_lines(0..1500));
    // The folder as it would be if the power failed before any was acknowledged.
    hub.kill();
    let unacknowledged = crate::support::contents(&hub.folder());
    hub.configure(&streams.bridge("to_nats", "out", "a.b"));
    eventually("they have crossed", || hub.queue("out")["messages"] == 0);
    hub.kill();
    for path in crate::support::contents(&hub.folder()).keys() {
        std::fs::remove_file(path).unwrap();
    }
    unacknowledged.iter().for_each(|(path, bytes)| std::fs::write(path, bytes).unwrap());

    // Another publisher's messages bury them, and the stream forgets its ids.
    for numbers in [10_000..14_000, 14_000..18_000] {
        streams.publish("a.b", &[], &numbered_lines(numbers));
    }
    eventually("the window has passed", || {
        streams.publish("a.c", &[], "again");
        streams.info("a").state.messages > 1500 + 8000 + 1
    });
    hub.restart();
    hub.send_lines("out", &numbered_lines(1500..1510));
    eventually("the rest have crossed", || hub.queue("out")["messages"] == 0);
    // A message that is sent again on purpose is published again.
    hub.run(&["resend", "out;journal", "--count", "1"]);
    eventually("that has crossed", || hub.queue("out")["messages"] == 0);
    let all = streams.read("a").into_iter();
    let own =
        all.filter(|message| message.headers.as_ref().unwrap().get("Postroad-Sender").is_some());
    assert!(
        own.map(|message| text(&message.payload) + "\n").collect::<String>()
            == numbered_lines(0..1510) + "reading 0\n"
    );
}
