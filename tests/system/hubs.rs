//! Two hubs that share one PostgreSQL database and one NATS cluster, while each of those fails.

use std::collections::BTreeMap;

use crate::nats::{Streams, against_both_versions, stream};
use crate::postgres;
use crate::servers::{Nats, NatsVersion};
use crate::support::{Node, eventually, readings, text};

const ROUNDS: usize = 6;
const MESSAGES: usize = 1500;
const ROWS: usize = 4000;

fn lines(site: &Node, rounds: std::ops::Range<usize>) -> String {
    let numbers = rounds.start * MESSAGES..rounds.end * MESSAGES;
    numbers.map(|number| format!("{} {number}\n", site.name())).collect()
}

against_both_versions!(
    nothing_is_lost_or_doubled_while_the_database_restarts_and_a_leader_and_a_hub_are_killed
);

fn nothing_is_lost_or_doubled_while_the_database_restarts_and_a_leader_and_a_hub_are_killed(
    version: NatsVersion,
) {
    let mut database = postgres::server();
    let mut cluster = Nats::cluster_of_version(version, || tempfile::tempdir().unwrap());
    let streams = Streams::at(&cluster);
    for name in ["up", "down"] {
        let duplicate_window = std::time::Duration::from_secs(3600);
        streams.set(&async_nats::jetstream::stream::Config { duplicate_window, ..stream(name, 3) });
    }
    let mut hubs = [0, 1].map(|at| {
        let mut hub = Node::start(&format!("HQ.HUB{at}"), &[]);
        hub.run(&["queue", "create", "readings"]);
        let url = database.url("postgres");
        let up = streams.bridge("to_nats", "readings", "up.readings");
        let down =
            streams.bridge("from_nats", &format!("FIELD.WELL{at}/commands"), &format!("down.{at}"));
        hub.configure(&format!("HISTORY_DATABASE = '{url}'\n{up}{down}"));
        hub
    });
    // The last site forwards to both, so they write the same samples side by side.
    let sites = [&[0][..], &[1], &[0], &[1, 0]].into_iter().enumerate().map(|(at, own)| {
        let mut flags = vec!["--set".to_owned(), "FORWARDING_INTERVAL=100ms".to_owned()];
        for hub in own.iter().map(|at| &hubs[*at]) {
            flags.extend([
                "--peer".to_owned(),
                hub.as_peer(),
                "--forward".to_owned(),
                hub.name().to_owned(),
            ]);
        }
        let site = Node::start(
            &format!("FIELD.WELL{at}"),
            &flags.iter().map(|flag| &**flag).collect::<Vec<_>>(),
        );
        site.run(&["queue", "create", "commands"]);
        site
    });
    let sites: Vec<_> = sites.collect();

    for round in 0..ROUNDS {
        // The data gathers behind paused links, so that it is all in flight when the fault comes.
        let link = |verb| {
            sites
                .iter()
                .enumerate()
                .for_each(|(at, site)| _ = site.run(&["peer", verb, &format!("HQ.HUB{}", at % 2)]))
        };
        link("pause");
        for (at, site) in sites.iter().enumerate() {
            site.send_lines(&format!("HQ.HUB{}/readings", at % 2), &lines(site, round..round + 1));
            site.import(&readings(round * ROWS..(round + 1) * ROWS));
        }
        let leader =
            streams.info(if round < 3 { "up" } else { "down" }).cluster.unwrap().leader.unwrap();
        (0..2).for_each(|at| {
            streams.publish(&format!("down.{at}"), &[], &lines(&sites[at], round..round + 1))
        });
        link("resume");
        match round % 3 {
            0 => {
                database.crash();
                database.start();
            }
            1 => {
                let server = cluster.iter_mut().find(|server| server.name == leader).unwrap();
                server.kill();
                eventually("another leads", || {
                    ["up", "down"].iter().all(|stream| {
                        streams
                            .info(stream)
                            .cluster
                            .unwrap()
                            .leader
                            .is_some_and(|new_leader| new_leader != leader)
                    })
                });
                server.start();
            }
            _ => hubs[round / 3].restart(),
        }
    }

    eventually("the sites are drained", || {
        sites.iter().all(|site| {
            site.status()["peers"].as_array().unwrap().iter().all(|peer| peer["backlog"] == 0)
        })
    });
    eventually("the hubs are drained", || {
        hubs.iter().all(|hub| hub.queue("readings")["messages"] == 0)
    });
    let mut arrived: BTreeMap<_, String> = BTreeMap::new();
    for message in streams.read("up") {
        let sender = message.headers.unwrap().get("Postroad-Sender").unwrap().to_string();
        *arrived.entry(sender).or_default() += &(text(&message.payload) + "\n");
    }
    for site in &sites {
        let name = site.name();
        assert!(
            arrived[name] == lines(site, 0..ROUNDS),
            "{name}: {} lines",
            arrived[name].lines().count()
        );
        let expected = site.export(&[]);
        let export = |hub: &Node| hub.attempt(&["history", "export", "--source", name]).stdout;
        eventually("the histories agree", || export(&hubs[0]) == expected.as_bytes());
    }
    assert_eq!(
        database.sql("postgres", "SELECT count(*) FROM postroad.history"),
        (sites.len() * ROUNDS * ROWS * 2).to_string()
    );
    for site in &sites[..2] {
        assert!(site.receive("commands", ROUNDS * MESSAGES) == lines(site, 0..ROUNDS));
    }
    eventually("all is well", || hubs.iter().all(|hub| hub.status()["healthy"] == true));
    assert!(
        sites[..2]
            .iter()
            .all(|site| site.queue("commands")["ledger"]["accepted"] == ROUNDS * MESSAGES)
    );
}
