//! History in PostgreSQL: what the tests of any database need, and those that concern a server.

mod access;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};

use postroad_core::history::{Batch, Entry, Sample, Value};
use postroad_sql::{Database, Filter, Order, Sqlite};

use crate::history::{HUB, WELL, source};
use crate::servers::Postgres;
use crate::support::{Node, Running, assert_fails, eventually, postroad, readings, second, text};

pub fn server() -> Postgres {
    Postgres::new(tempfile::tempdir().unwrap())
}

/// A new database, on a server that the tests which are running share.
fn database() -> (Arc<Postgres>, String) {
    static SHARED: Mutex<Weak<Postgres>> = Mutex::new(Weak::new());
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let mut shared = SHARED.lock().unwrap();
    let server = shared.upgrade().unwrap_or_else(|| server().into());
    *shared = Arc::downgrade(&server);
    let name = format!("d{}", COUNT.fetch_add(1, Ordering::Relaxed));
    server.sql("postgres", &format!("CREATE DATABASE {name}"));
    (server, name)
}

pub fn start(name: &str, flags: &[&str]) -> Node {
    let (server, database) = database();
    let setting = format!("HISTORY_DATABASE={}", server.url(&database));
    let mut node = Node::start(name, &[&["--set", &setting], flags].concat());
    node.companion = Some(Box::new((server, database)));
    node
}

fn sql(node: &Node, sql: &str) -> String {
    let (server, database): &(Arc<Postgres>, String) =
        node.companion.as_ref().unwrap().downcast_ref().unwrap();
    server.sql(database, sql)
}

pub fn erase(node: &Node) {
    sql(node, "DROP SCHEMA postroad CASCADE");
}

pub fn ask_for_the_sample_at_3_ns(node: &Node) -> String {
    let utc = r#"to_char(time AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"')"#;
    sql(
        node,
        &format!(
            "SELECT source || ' ' || {utc} || to_char(value, '9.9') FROM postroad.history WHERE value = 2"
        ),
    )
}

#[track_caller]
fn await_error(node: &Node, cause: &str) {
    let error = || node.status()["database_error"].as_str().unwrap_or_default().to_owned();
    eventually(cause, || error().contains(cause));
}

#[test]
fn samples_wait_at_the_hub_while_the_server_is_down_and_status_says_why() {
    let mut server = server();
    let mut hub =
        Node::start(HUB, &["--set", &format!("HISTORY_DATABASE={}", server.url("postgres"))]);
    let well = source(WELL, &hub, &["FORWARDING_INTERVAL=0s"]);
    hub.export(&[]);
    server.crash();
    await_error(&hub, "Connection refused");
    assert_fails(hub.attempt(&["health"]), 1, "");
    well.import(&readings(0..1000));
    eventually("the site lets go", || well.status()["ledger"]["queued"] == 0);
    hub.stop();
    hub.restart();
    await_error(&hub, &format!("postgres://127.0.0.1:{}/postgres", server.port));
    server.start();
    eventually("it works again", || hub.status()["database_error"].is_null());
    assert_eq!(hub.export(&[]), well.export(&[]));
}

#[test]
fn a_sample_that_is_rejected_for_good_is_a_dead_letter_and_blocks_nothing() {
    let hub = start(HUB, &[]);
    let well = source(WELL, &hub, &["FORWARDING_INTERVAL=0s"]);
    hub.export(&[]);
    sql(&hub, "ALTER TABLE postroad.samples ADD CONSTRAINT sane CHECK (value > -1000)");
    well.import(&format!("{}{},-9999.5,1.5\n", readings(0..5000), second(5000)));
    well.import(&readings(5001..5002));
    eventually("the rest arrive", || hub.export(&[]).lines().count() == 1 + 10_003);
    let letters = hub.objects(&["browse", "system$;deadletter"]);
    assert_eq!(letters.len(), 1);
    assert_eq!(
        letters[0]["body"],
        format!("point,time,value,quality\nflow,{},-9999.5,0\n", second(5000))
    );
    assert_eq!(letters[0]["sender"], WELL);
    assert!(letters[0].to_string().contains(r#"check constraint \"sane\""#), "{}", letters[0]);
    let status = hub.status();
    assert!(status["database_rejected"] == 1 && status["healthy"] == true, "{status}");

    sql(&hub, "ALTER TABLE postroad.samples DROP CONSTRAINT sane");
    hub.run(&["history", "request", WELL, "--from", &second(5000), "--to", &second(5000)]);
    hub.catches_up_with(&well);
}

#[test]
fn tls_checks_the_server_and_a_password_is_never_shown() {
    let mut server = server();
    let [own, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap());
    let trusted = server.put("data/server.crt", &own.cert.pem());
    let untrusted = server.put("other.crt", &other.cert.pem());
    server.put("data/server.key", &own.signing_key.serialize_pem());
    server.put(
        "data/pg_hba.conf",
        "host all admin 127.0.0.1/32 trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n",
    );
    for sql in [
        "ALTER SYSTEM SET ssl = on",
        "CREATE USER hub PASSWORD 's3cr@t'",
        "CREATE SCHEMA postroad AUTHORIZATION hub",
    ] {
        server.sql("postgres", sql);
    }
    server.crash();
    server.start();
    let mut hub = Node::start(HUB, &[]);
    let port = server.port;
    let url = |login: &str, mode: &str, root: &std::path::Path| {
        let query = format!("hostaddr=127.0.0.1&sslmode={mode}&sslrootcert={}", root.display());
        format!("postgres://hub:{login}:{port}/postgres?{query}")
    };
    for (url, cause) in [
        (url("s3cr%40t@localhost", "verify-full", &untrusted), "invalid peer certificate"),
        (url("s3cr%40t@127.0.0.1", "verify-full", &trusted), "not valid for name"),
        (url("s3cr%40t@localhost", "disable", &trusted), "no pg_hba.conf entry"),
        (url("s3cr@localhost", "verify-full", &trusted), "password authentication failed"),
    ] {
        hub.configure(&format!("HISTORY_DATABASE = '{url}'"));
        await_error(&hub, cause);
        assert!(!hub.status().to_string().contains("s3cr"));
    }
    hub.import(&readings(0..10));
    let url = url("s3cr%40t@localhost", "verify-full", &trusted);
    hub.configure(&format!("HISTORY_DATABASE = '{url}'"));
    assert_eq!(hub.export(&[]).lines().count(), 21);
    assert!(!hub.log().contains("s3cr"));
    let refused =
        postroad(&["serve", "--set", &format!("HISTORY_DATABASE={url}")]).output().unwrap();
    assert!(!text(&refused.stderr).contains("s3cr"));
    assert_fails(refused, 2, "PGPASSWORD");
}

#[test]
fn a_newer_schema_is_refused() {
    let mut hub = start(HUB, &[]);
    hub.export(&[]);
    sql(&hub, "UPDATE postroad.state SET version = version + 1");
    hub.restart();
    await_error(&hub, "newer version of Postroad");
}

/// All that a database says of itself, with each read done page by page.
fn describe(database: &mut dyn Database) -> Vec<String> {
    let mut lines = Vec::new();
    let mut sources = database.summary().unwrap().sources;
    sources.sort();
    for (point, source, range, undated) in [
        (None, None, None, false),
        (None, None, None, true),
        (Some("p_?%*"), None, Some(-1500..=999_001), false),
        (Some("a.b*/p\\*"), None, None, false),
        (None, Some("A.B"), Some(7..=i64::MAX), true),
    ] {
        let mut filter = Filter::default();
        filter.point = point.map(Into::into);
        filter.source = source.map(Into::into);
        filter.range = range;
        filter.undated = undated;
        let mut orders = vec![Order::by_point()];
        if !undated {
            orders.push(Order::after(0));
        }
        for first in orders {
            let mut next = Some(first.clone());
            let start = lines.len();
            while let Some(order) = next {
                next = database
                    .read(&filter, order, &mut |row| lines.push(format!("{row:?}")))
                    .unwrap();
            }
            assert!(lines.len() > start, "{filter:?}");
            if first != Order::by_point() {
                lines[start..].sort();
            }
        }
    }
    let mut after = (String::new(), String::new());
    while let Some(page) =
        Some(database.points((&after.0, &after.1)).unwrap()).filter(|page| !page.is_empty())
    {
        after = page.last().map(|point| (point.source.clone(), point.name.clone())).unwrap();
        lines.extend(page.iter().map(|point| format!("{point:?}")));
    }
    let chart =
        postroad_sql::Chart::step(database, ("A.B", "p\\1"), -5000..=2_000_000, 40, -5000).unwrap();
    lines.push(format!("{sources:?} {chart:?} {:?}", database.search("c/P_", 9).unwrap()));
    lines
}

#[test]
fn random_writes_in_any_order_leave_it_the_same_as_sqlite() {
    let (server, name) = database();
    let folder = tempfile::tempdir().unwrap();
    let url = server.url(&name).parse().unwrap();
    let mut both: [Box<dyn Database>; 2] = [
        Box::new(Sqlite::open(&folder.path().join("history.db")).unwrap()),
        Box::new(postroad_sql::Postgres::open(&url, HUB, "store", Arc::default()).unwrap()),
    ];
    let mut random = fastrand::Rng::with_seed(9);
    let mut memory = postroad_std::BatchMemory::default();
    let (mut batch, long): (Batch, _) = (memory.lend(), "é\0".repeat(9000));
    let mut versions: Vec<u64> = (1..=240).collect();
    random.shuffle(&mut versions);
    for (round, version) in versions.into_iter().enumerate() {
        let source = ["A.B", "A.B-C", "A.BC"][random.usize(..3)];
        let boot = random.u64(..12);
        batch.clear();
        for _ in 0..400 {
            let point = match random.usize(..4) {
                0 => format!("many {}", random.u32(..500)),
                at => format!("{}{}", ["p\\", "p_é%", "P"][at - 1], random.u32(..3)),
            };
            let value = match random.u32(..400) {
                0 => Value::Text(&long),
                1..100 => Value::Integer(random.i64(..)),
                100..120 => Value::Boolean(random.bool()),
                _ => Value::Float(f64::from_bits(random.u64(..))),
            };
            let time = if random.bool() {
                random.i64(-2000..2000)
            } else {
                random.i64(..2_000_000) % 2_000_000
            };
            batch.push(&Sample { point: &point, time, value, quality: random.u32(..2) }).unwrap();
        }
        let entry = match round % 40 {
            39 => Entry::clock(source, 1 + round as u64 % 2, 1234),
            _ if (1..4).contains(&boot) => Entry::samples(source, version, Some(boot)),
            _ => Entry::samples(source, version, None),
        };
        for database in &mut both {
            database.apply(&entry, &batch).unwrap();
            if round % 7 == 0 {
                database.commit().unwrap();
            }
        }
    }
    for _ in 0..2 {
        let [ours, theirs] = both.each_mut().map(|database| describe(&mut **database));
        assert!(ours.len() > 100_000);
        assert_eq!(ours.iter().zip(&theirs).find(|pair| pair.0 != pair.1), None);
        assert_eq!(ours.len(), theirs.len());
        both.iter_mut().for_each(|database| {
            while database.expire(-1000, i64::MAX, 1 << 14).unwrap().has_more {}
        });
    }
}

#[test]
fn a_silent_first_host_is_passed_over_and_a_session_that_was_left_behind_is_ended() {
    let (server, name) = database();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = server.url(&name).replace('@', &format!("@{},", silent.local_addr().unwrap()));
    let url = format!("{url}?connect_timeout=3").parse().unwrap();
    let open = |store| postroad_sql::Postgres::open(&url, HUB, store, Arc::default()).unwrap();
    let [mut old, mut other, mut new] = ["one", "other", "one"].map(open);
    assert!(old.rejected().is_err() && other.rejected().is_ok() && new.rejected().is_ok());
}

#[test]
fn a_hub_moves_its_history_to_postgresql_with_a_copy_that_can_be_taken_up_again() {
    let (server, database) = database();
    let url = server.url(&database);
    let mut hub = Node::start(HUB, &["--set", "HISTORY_COMPACT_AFTER=100ms"]);
    let well = source(WELL, &hub, &["FORWARDING_INTERVAL=0s"]);
    well.import(&readings(0..60_000));
    hub.catches_up_with(&well);
    hub.import(&readings(0..10));
    hub.delete("FIELD.WELL7/flow", 100, 199);
    hub.export(&[]);
    let file = hub.folder().join("history.db").display().to_string();
    let copy = || postroad(&["history", "copy", &file, &url]);
    let cut_short = Running(copy().spawn().unwrap());
    let tables = "SELECT count(*) FROM pg_tables WHERE tablename = 'bookmarks'";
    eventually("it has begun", || {
        server.sql(&database, tables) == "1"
            && server.sql(&database, "SELECT count(*) FROM postroad.bookmarks") == "1"
    });
    drop(cut_short);
    assert!(text(&copy().output().unwrap().stdout).contains("after those of an earlier copy"));
    hub.import(&readings(10..20));
    let expected = hub.export(&[]);
    hub.stop();
    assert!(text(&copy().output().unwrap().stdout).starts_with("copied 20 samples"));

    hub.forget_flags();
    hub.arguments.extend(["--set".to_owned(), format!("HISTORY_DATABASE={url}")]);
    hub.restart();
    assert!(hub.export(&[]) == expected);
    hub.request_all();
    well.import(&readings(60_000..60_001));
    eventually("the refill is over", || {
        well.log().contains("again to") && well.status()["forwarding"][0]["messages"] == 0
    });
    assert_eq!(hub.export(&[]).lines().count(), expected.lines().count() + 2);
}
