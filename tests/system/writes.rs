//! Line protocol over HTTP: what is kept, what is refused, and what the operator is told.

use serde_json::{Value, json};

use crate::plain_http::{FLAGS, Reply, address_of, begin, call};
use crate::support::Node;

const PATHS: [&str; 2] = ["/write?db=plant", "/api/v2/write?org=any&bucket=plant"];
const TIME: u64 = 1_700_000_000_000_000_000;

fn write(node: &Node, path: &str, body: impl AsRef<[u8]>) -> Reply {
    call(&address_of(node), &format!("POST {path}"), body.as_ref())
}

/// Each sample's point and value.
fn samples(node: &Node) -> Vec<(String, Value)> {
    let rows = node.objects(&["history", "export"]).into_iter();
    rows.map(|row| (row["point"].as_str().unwrap().to_owned(), row["value"].clone())).collect()
}

fn good_lines(numbers: std::ops::Range<u64>) -> String {
    numbers.map(|number| format!("good v={number}i {}\n", TIME + number)).collect()
}

#[test]
fn lines_that_influxdb_takes_are_kept_with_the_rest_of_their_batch() {
    let long = "k".repeat(1100);
    let text = "x".repeat(66_000);
    let long_line = format!("c,t={long} f=1");
    let text_line = format!("d s=\"{text}\"");
    let odd: [&[u8]; 5] = [
        b"a s=\"caf\xe9\"",
        b"b,t=\xe9 f=1",
        long_line.as_bytes(),
        text_line.as_bytes(),
        br"e,t=a\\ b f=1",
    ];
    for path in PATHS {
        let node = Node::start("FIELD.WELL7", &FLAGS);
        let body = [
            good_lines(0..500).as_bytes(),
            &odd.join(&b'\n'),
            b"\n",
            good_lines(500..999).as_bytes(),
        ]
        .concat();
        assert_eq!(write(&node, path, body).status, 204);
        let samples = samples(&node);
        assert_eq!(samples[0], ("a s".into(), json!(r"caf\xE9")));
        assert_eq!(samples[1].0, r"b,t=\xE9 f");
        assert!(samples[2].0.starts_with("c,t=kkk") && samples[2].0.ends_with(" f"));
        assert_eq!(samples[3], ("d s".into(), json!(text[..65_535])));
        assert_eq!(samples[4], ("d s part=2".into(), json!(text[65_535..])));
        assert_eq!((&*samples[5].0, samples.len()), (r"e,t=a\\ b f", 6 + 999));
        let writes = &node.status()["writes"];
        assert_eq!([&writes["altered_lines"], &writes["refused_lines"]], [4, 0]);
        assert!(node.log().contains("line 503: `c,t=kkk"), "{}", node.log());
    }
}

#[test]
fn each_refused_line_is_counted_and_named_and_an_unclosed_quote_takes_no_other() {
    for path in PATHS {
        let node = Node::start("FIELD.WELL7", &FLAGS);
        let body = format!(
            "{}open s=\"oops\n{}nonsense\ngood s=\"\"",
            good_lines(0..5),
            good_lines(5..10)
        );
        let reply = write(&node, path, body);
        assert_eq!(reply.status, 400);
        assert_eq!(samples(&node).len(), 11);
        let answer = reply.text();
        assert!(answer.contains("partial write") && answer.contains("dropped=2"), "{answer}");
        for told in [answer, node.run(&["status"]), node.log()] {
            assert!(
                told.contains("line 6: `open s=") && told.contains("line 12: `nonsense`"),
                "{told}"
            );
        }
        assert_eq!(write(&node, &format!("{path}&precision=d"), "m f=1 1").status, 400);
        let status = node.status();
        assert_eq!(
            [&status["writes"]["refused_lines"], &status["writes"]["refused_requests"]],
            [2, 1]
        );
        assert_eq!(status["warnings"][0]["kind"], "writes");
    }
}

#[test]
fn a_body_that_stops_or_breaks_off_gets_a_status_that_telegraf_retries() {
    let node = Node::start("FIELD.WELL7", &FLAGS);
    let start = |path| {
        begin(&address_of(&node), &format!("POST {path}"), "Content-Length: 99\r\n", b"m f=1")
    };
    let stopped = PATHS.map(start);
    let broken = PATHS.map(start);
    broken.iter().for_each(|stream| stream.shutdown(std::net::Shutdown::Write).unwrap());
    for reply in broken.into_iter().chain(stopped).map(Reply::to) {
        assert_eq!((reply.status, reply.header("retry-after")), (503, Some("1")));
    }
    assert_eq!(samples(&node), []);
}

#[test]
fn buckets_never_overwrite_each_other_and_the_first_keeps_plain_names_across_restarts() {
    let mut node = Node::start("FIELD.WELL7", &FLAGS);
    let put = |node: &Node, path: &str, value: u32| {
        assert_eq!(write(node, path, format!("m v={value}i {TIME}")).status, 204);
    };
    assert_eq!(write(&node, "/write?db=typo", "nonsense").status, 400);
    put(&node, "/api/v2/write?bucket=prod", 1);
    node.restart();
    put(&node, "/api/v2/write?bucket=test", 2);
    #[cfg(unix)]
    node.stop();
    node.restart();
    put(&node, "/write?db=prod&rp=one+week", 3);
    put(&node, "/write?db=prod&rp=autogen", 4);
    let expected =
        |all: [(&str, u32); 3]| all.map(|(point, value)| (point.to_owned(), json!(value)));
    assert_eq!(
        samples(&node),
        expected([("m v", 4), ("prod/one%20week: m v", 3), ("test: m v", 2)])
    );
    assert_eq!(node.status()["main_bucket"], "prod");

    node.arguments.extend(["--set", "HISTORY_MAIN_BUCKET=plant"].map(String::from));
    node.restart();
    put(&node, "/write?db=test", 5);
    put(&node, "/write?db=plant", 6);
    assert_eq!(
        samples(&node),
        expected([("m v", 6), ("prod/one%20week: m v", 3), ("test: m v", 5)])
    );
}

#[test]
fn the_status_and_the_log_name_samples_with_implausible_times() {
    let node = Node::start("FIELD.WELL7", &FLAGS);
    assert_eq!(write(&node, "/write?precision=ms", "right a=1 1700000000123").status, 204);
    assert_eq!(node.status()["writes"]["implausible_samples"], 0);
    assert_eq!(write(&node, PATHS[1], "wrong a=1,b=2 1700000000123").status, 204);
    assert_eq!(node.status()["writes"]["implausible_samples"], 2);
    for told in [node.run(&["status"]), node.log()] {
        let words = ["`wrong a=1", "1970-01-01T00:28:20", "precision=ms"];
        assert!(words.iter().all(|word| told.contains(word)), "{told}");
    }
}
