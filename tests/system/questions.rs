//! Asking things of history. Like the tests in `history`, these run with SQLite and with PostgreSQL.

use crate::database;
use crate::history::{HUB, WELL, source};
use crate::plain_http::{FLAGS, Reply, address_of, begin, call};
use crate::support::{Node, assert_fails, eventually, readings, second, text};

const DAY_OF_25_HOURS: &str = "point,time,value,quality
flow,2024-10-26T21:30:00Z,1,0
flow,2024-10-26T22:00:00Z,0.1,0
flow,2024-10-27T00:30:00Z,0.2,0
flow,2024-10-27T01:30:00.25Z,1e9,bad
flow,2024-10-27T22:59:59Z,0.3,0
flow,2024-10-27T23:00:00Z,7,bad
mode,2024-10-27T00:30:00Z,=auto,0
";

fn node() -> Node {
    let node = database::start(WELL, &FLAGS);
    node.import(DAY_OF_25_HOURS);
    node
}

fn export(node: &Node, flags: &str) -> String {
    node.export(&flags.split(' ').collect::<Vec<_>>())
}

#[test]
fn aggregates_follow_the_zones_days_and_leave_out_what_is_bad() {
    let node = node();
    assert_eq!(
        export(&node, "--every 1d --aggregate mean --timezone Europe/Berlin"),
        "point,time,value,quality
flow,2024-10-26T00:00:00+02:00,1.0,0
flow,2024-10-27T00:00:00+02:00,0.2,1084489728
flow,2024-10-28T00:00:00+01:00,NaN,2157641728
"
    );
    assert_eq!(
        export(&node, "--every 1mo --aggregate count,sum,min,max,first,last"),
        "point,time,count,sum,min,max,first,last,quality
flow,2024-10-01T00:00:00Z,4,1.6,0.1,1,1,0.3,1084489728
mode,2024-10-01T00:00:00Z,1,NaN,NaN,NaN,'=auto,'=auto,0
"
    );
    assert_fails(
        node.attempt(&["history", "export", "--every", "0s", "--aggregate", "sum"]),
        2,
        "such as 30s",
    );
    assert_fails(node.attempt(&["history", "export", "--every", "1h"]), 2, "--aggregate");
}

#[test]
fn a_date_alone_as_the_end_takes_in_that_whole_day_and_times_suit_their_reader() {
    let node = node();
    let day = "--from 2024-10-27 --to 2024-10-27 --timezone Europe/Berlin";
    assert_eq!(
        export(&node, &format!("{day} --wide --time-format excel")),
        "time,flow,mode
2024-10-27 00:00:00,0.1,
2024-10-27 02:30:00,0.2,'=auto
2024-10-27 02:30:00.250,,
2024-10-27 23:59:59,0.3,
"
    );
    let fixed = export(&node, "--point flow --to 2024-10-26 --time-format fixed");
    assert!(fixed.ends_with("flow,2024-10-26T22:00:00.000000000Z,0.1,0\n"), "{fixed}");
    assert_eq!(export(&node, "--from -1h --to now").lines().count(), 1);
}

#[test]
fn wide_csv_and_aggregates_that_span_many_pages_are_whole() {
    let node = database::start(WELL, &[]);
    node.import(&readings(0..40_000));
    assert!(export(&node, "--wide") == readings(0..40_000));
    assert!(export(&node, "--wide --every 1s --aggregate max") == readings(0..40_000));
    assert!(
        export(&node, "--every 1y --aggregate count")
            .ends_with("pressure,2023-01-01T00:00:00Z,40000,0\n")
    );
}

#[test]
fn latest_gives_each_points_last_sample_and_a_pattern_that_matches_none_gets_a_suggestion() {
    let hub = database::start(HUB, &[]);
    let well = source(WELL, &hub, &["FORWARDING_INTERVAL=0s"]);
    well.import(&readings(5..9));
    well.import(&readings(0..5));
    let many: String = (0..20_000).map(|at| format!("tag{at:05},{},1\n", second(0))).collect();
    hub.import(&format!("point,time,value\n{many}"));
    let expected = format!("point,time,value,quality\n{WELL}/flow,{},8.5,0\n", second(8));
    eventually("it is there", || hub.run(&["history", "latest", "--point", "fl*"]) == expected);
    assert_eq!(hub.run(&["history", "latest"]).lines().count(), 1 + 20_002);
    for (command, pattern) in [("latest", "presure"), ("export", "PRESS*")] {
        let output = hub.attempt(&["history", command, "--point", pattern]);
        let note = format!("note: no point matches '{pattern}'; did you mean 'pressure'?\n");
        assert_eq!((output.status.success(), text(&output.stderr)), (true, note));
    }
    assert!(
        hub.attempt(&["history", "export", "--point", "flow", "--from", "-1h"]).stderr.is_empty()
    );
}

#[test]
fn http_answers_the_same_questions_in_json_and_in_csv() {
    let node = node();
    node.import(&readings(0..40_000));
    let address = address_of(&node);
    let get = |query: &str| call(&address, &format!("GET /v1/history/{query}"), b"");
    for (query, flags) in [
        ("format=csv", "--time-format rfc3339"),
        (
            "wide=true&timezone=+05:30&time_format=excel",
            "--wide --timezone +05:30 --time-format excel",
        ),
        (
            "format=csv&every=1h&aggregate=min,max&to=2024-10-27",
            "--every 1h --aggregate min,max --to 2024-10-27",
        ),
    ] {
        assert!(get(&format!("samples?{query}")).text() == export(&node, flags), "{query}");
    }
    let latest = Reply::to(begin(&address, "GET /v1/history/latest", "Accept: text/csv\r\n", b""));
    assert_eq!(latest.header("content-type"), Some("text/csv; charset=utf-8"));
    assert_eq!(latest.text(), node.run(&["history", "latest"]));
    let sums = get("samples?point=flow&from=2024-01-01&every=1y&aggregate=sum").json();
    assert_eq!(
        (&sums["samples"][0]["aggregate"], &sums["samples"][0]["value"]),
        (&"sum".into(), &1.6.into())
    );
    assert_eq!(
        get("latest?point=flwo").json()["note"],
        "no point matches 'flwo'; did you mean 'flow'?"
    );
    assert_eq!(get("samples?every=1h").status, 400);
}

#[test]
fn line_protocol_has_qualities_only_for_a_writer_that_names_their_field() {
    let node = database::start(WELL, &FLAGS);
    let address = address_of(&node);
    let lines = b"m,q=bad a=1,b=2,b_q=192i 1\nm a=3,q=64 2";
    assert_eq!(
        call(&address, "POST /write?precision=s&quality_field=q&quality_scale=opc-da", lines)
            .status,
        204
    );
    let plain = call(&address, "POST /write?precision=s", b"n a=1,q=64 3");
    let in_header = begin(
        &address,
        "POST /write?precision=s",
        "Postroad-Quality-Field: q\r\n",
        b"o a=1,q=64 3",
    );
    assert!(
        plain.status == 204 && Reply::to(in_header).text().contains("give quality_scale=opc-da")
    );
    let import = ["history", "import", "-", "--quality-field", "q", "--precision", "s"];
    assert!(node.feed(&import, b"p a=1,q=\"Uncertain\" 4\n").status.success());
    assert_eq!(
        node.export(&[]).replace("1970-01-01T00:00:0", ""),
        "point,time,value,quality
m a,1Z,1.0,2147483648
m a,2Z,3.0,1073741824
m b,1Z,2.0,0
n a,3Z,1.0,0
n q,3Z,64.0,0
p a,4Z,1.0,1073741824
"
    );
}
