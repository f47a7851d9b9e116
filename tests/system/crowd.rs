//! Every kind of client at once, against a hub that has sites, with the default timeouts.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::scope;

use postroad_client::{Client, ReceiveOptions, SendOptions};
use serde_json::json;

use crate::history::source;
use crate::http::Http;
use crate::stomp::{Stomp, body, header};
use crate::support::{Node, block_on, eventually, numbered_lines, readings, text};

const QUEUES: [&str; 8] =
    ["stream", "bulk", "replies", "http", "stomp", "lines", "moved", "orders"];
/// How many round trips each site makes while the clients work.
const ROUNDS: usize = 5;
const BATCH: usize = 2000;

/// Takes the number of a round of work, from zero.
type Work<'w> = Box<dyn FnMut(usize) + Send + 'w>;

fn batch(round: usize) -> std::ops::Range<usize> {
    round * BATCH..(round + 1) * BATCH
}

async fn connect(hub: &Node) -> Client {
    Client::connect(&hub.address).await.unwrap()
}

/// A pipelined sender, and an `ack:auto` subscriber that keeps up with it.
fn stream(hub: &Node) -> Work<'_> {
    let mut stomp = Stomp::connect(hub, "");
    stomp.done("SUBSCRIBE\nid:0\ndestination:/queue/stream\n\n");
    Box::new(move |round| {
        scope(|threads| {
            threads.spawn(|| hub.send_lines("stream", &numbered_lines(batch(round))));
            for number in batch(round) {
                assert_eq!(body(&stomp.hear()), format!("reading {number}"));
            }
        });
    })
}

/// Transactions that take several steps to apply, and a consumer of large batches.
fn transactions(hub: &Node) -> Work<'_> {
    Box::new(move |_| {
        let lines = numbered_lines(0..20_000);
        let sent = hub.feed(&["send", "bulk", "--transaction", "--lines", "-"], lines.as_bytes());
        assert!(sent.status.success(), "{}", text(&sent.stderr));
        assert!(hub.run(&["receive", "bulk", "--all"]) == lines);
    })
}

/// Receivers that each search for their own reply, behind a backlog.
fn replies(hub: &Node) -> Work<'_> {
    hub.send_lines("replies", &numbered_lines(batch(0)));
    Box::new(move |round| {
        let exchange = async |at: usize| {
            let mut client = connect(hub).await;
            let id = format!("{round}-{at}");
            let mut reply = SendOptions::default();
            let mut wanted = ReceiveOptions::default();
            reply.correlation_id.clone_from(&id);
            wanted.correlation_id = Some(id.clone());
            client.send_with("replies", id.as_bytes(), &reply).await.unwrap();
            let found = client.receive("replies", &wanted).await.unwrap();
            assert_eq!(text(found[0].body()), id);
            client.acknowledge(&found).await.unwrap();
        };
        block_on(futures_util::future::join_all((0..20).map(exchange)));
    })
}

/// Sends under a key, each made twice, and receives under a lease.
fn http(hub: &Node) -> Work<'_> {
    let http = Http::of(hub);
    Box::new(move |round| {
        let key = format!("Idempotency-Key: {round}");
        let order = format!("order {round}");
        for status in [201, 200] {
            let sent = http.call("POST /v1/queues/http/messages", &[&key], order.as_bytes());
            assert_eq!(sent.0, status);
        }
        let got = http.ok("POST /v1/queues/http/receive?count=10", "")["messages"].take();
        assert_eq!((got.as_array().unwrap().len(), &got[0]["body"]), (1, &json!(order)));
        http.ok("POST /v1/acknowledge", &json!({ "receipts": [got[0]["receipt"]] }).to_string());
    })
}

/// A STOMP client that sends, and acknowledges in a transaction.
fn transacted(hub: &Node) -> Work<'_> {
    let mut sender = Stomp::connect(hub, "");
    let mut consumer = Stomp::connect(hub, "");
    consumer.done("SUBSCRIBE\nid:0\nack:client\ndestination:/queue/stomp\n\n");
    Box::new(move |round| {
        sender.done(&format!("SEND\ndestination:/queue/stomp\n\njob {round}"));
        let message = consumer.hear();
        assert_eq!(body(&message), format!("job {round}"));
        consumer.done("BEGIN\ntransaction:t\n\n");
        consumer.done(&format!("ACK\ntransaction:t\nid:{}\n\n", header(&message, "ack")));
        consumer.done("COMMIT\ntransaction:t\n\n");
    })
}

/// A collector that writes line protocol, and a dashboard that reads it back.
fn measurements(hub: &Node) -> Work<'_> {
    let http = Http::of(hub);
    Box::new(move |round| {
        http.ok(
            "POST /write?precision=s",
            &format!("tank level={round} {}", 1_700_000_000 + round),
        );
        assert_eq!(hub.export(&["--source", "HQ.HUB"]).lines().count(), 2 + round);
    })
}

/// An operator who browses, moves, purges, watches and backs up.
fn operator(hub: &Node) -> Work<'_> {
    let http = Http::of(hub);
    Box::new(move |round| {
        hub.send_lines("lines", &numbered_lines(batch(round)));
        assert_eq!(hub.objects(&["browse", "lines"]).len(), BATCH);
        assert_eq!(
            hub.run(&["move", "lines", "moved"]),
            format!("moved {BATCH} messages to moved\n")
        );
        assert_eq!(http.ok("POST /v1/queues/moved/purge", "")["removed"], BATCH);
        http.ok("GET /metrics", "");
        if round == 0 {
            hub.run(&["backup", &hub.beside("backup")]);
        }
    })
}

fn round_trips(hub: &Node, site: &Node) {
    for round in 0..ROUNDS {
        let name = site.name();
        let order = format!("order {round}");
        site.import(&readings(round * 100..(round + 1) * 100));
        site.run(&["send", "HQ.HUB/orders", &order, "--correlation-id", name]);
        let taken = hub.run(&["receive", "orders", "--correlation-id", name, "--timeout", "120s"]);
        hub.run(&["send", &format!("{name}/commands"), taken.trim_end()]);
        assert_eq!(site.receive("commands", 1), order + "\n");
    }
    site.run(&["history", "flush"]);
    let samples = || hub.attempt(&["history", "export", "--source", site.name()]).stdout;
    eventually("its history arrives", || text(&samples()).lines().count() == 1 + 200 * ROUNDS);
}

/// Sets a flag when it is dropped, even by a panic.
struct Finish<'f>(&'f AtomicBool);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn every_kind_of_client_works_at_once_and_no_link_drops() {
    let hub = Node::start("HQ.HUB", &["--http", "127.0.0.1:0", "--stomp", "127.0.0.1:0"]);
    QUEUES.iter().for_each(|queue| drop(hub.run(&["queue", "create", queue])));
    let sites = ["FIELD.WELL1", "FIELD.WELL2", "FIELD.WELL3"].map(|name| source(name, &hub, &[]));
    for site in &sites {
        site.run(&["queue", "create", "commands"]);
        eventually("its link is up", || site.status()["peers"][0]["state"] == "up");
    }
    let kinds: [fn(&Node) -> Work<'_>; 7] =
        [stream, transactions, replies, http, transacted, measurements, operator];
    let mut clients = kinds.map(|kind| kind(&hub));

    let is_over = &AtomicBool::new(false);
    scope(|threads| {
        let _finish = Finish(is_over);
        for work in &mut clients {
            let rounds = (0..).take_while(|round| *round < 2 || !is_over.load(Ordering::Relaxed));
            threads.spawn(move || rounds.for_each(work));
        }
        scope(|threads| {
            sites.iter().for_each(|site| _ = threads.spawn(|| round_trips(&hub, site)))
        });
    });

    for node in sites.iter().chain([&hub]) {
        let log = node.log();
        let peers = node.status()["peers"].as_array().unwrap().len();
        assert!(!log.contains(" is down") && log.matches(" is up").count() == peers, "{log}");
    }
    for queue in QUEUES.iter().chain(&["system$;deadletter"]) {
        let left = if *queue == "replies" { BATCH } else { 0 };
        eventually(queue, || hub.queue(queue)["messages"] == left);
    }
}
