//! Which lines are good, with InfluxDB 1.6 as the reference.

use serde_json::Value;

use crate::plain_http::{FLAGS, address_of, call};
use crate::servers::Engine;
use crate::support::{Node, text};

fn influx() -> Engine {
    let engine = Engine::influxdb(tempfile::tempdir().unwrap(), "");
    assert_eq!(call(&engine.address, "POST /query?q=CREATE+DATABASE+plant", b"").status, 200);
    engine
}

impl Engine {
    fn takes(&self, line: &[u8]) -> bool {
        call(&self.address, "POST /write?db=plant", line).status == 204
    }

    /// The value of the field `f`.
    fn value(&self, measurement: &str) -> Value {
        let answer =
            call(&self.address, &format!("GET /query?db=plant&q=SELECT+f+FROM+{measurement}"), b"");
        answer.json()["results"][0]["series"][0]["values"][0][1].clone()
    }
}

/// What follows a measurement's name. Each is given a name of its own, so that no types conflict.
fn endings() -> Vec<Vec<u8>> {
    let values = r#"1 -1 1. .5 -.5 1e3 1E+3 1.5e-3 1e 1e999 1.2.3 - . 0x10 1_0 NaN inf -Inf 01 1i -1i 1.5i i
        9223372036854775807i 9223372036854775808i -9223372036854775808i t T true True TRUE tRUE f F false no
        "" "a" "a,b=c" "a\"b" "a\\" "a\b" "a "a"b"c" "a""b" "a"b 'a' "é" 1,f=2 1, 1,g 1,g= 1,=2"#;
    let mut endings: Vec<_> =
        values.split_whitespace().map(|value| format!(" f={value}").into_bytes()).collect();
    let others: [&[u8]; _] = [
        b"",
        b" ",
        b" f",
        b" f=",
        b" =1",
        b", f=1",
        b",t f=1",
        b",t= f=1",
        b",=a f=1",
        b",t=a,t=b f=1",
        b",t=a, f=1",
        b",u=1,t=2 f=1",
        br",t=a\ b f=1",
        br",t=a\\ b f=1",
        br",t=a\\\ b f=1",
        br",t=a\\,b f=1",
        br",t=a\,b\=c f=1",
        br",t\\ k=a f=1",
        br",t=a\ f=1",
        br"\\ n f=1",
        br"\,n f=1",
        b"=n f=1",
        b"\"n f=1",
        b",t=\"a f=1",
        b",t=\"a b\" f=1",
        b",t=a\tb f=1",
        b",t=a\rb f=1",
        b",t=a\\\nb f=1",
        b",t=a\0b f=1",
        b",t=\xe9 f=1",
        b"\xff f=1",
        b" \xe9=1",
        b" s=\"\xe9\"",
        b" f=\"a\nb\"",
        b" f=\"a\r\nb\"",
        b" f=\"a\rb\"",
        b" f=\"say \"hi\" now\"",
        b" f=\"say \"hi there\" now\"",
        br" a\ b=1",
        br" a\=b=1",
        br" a\\ b=1",
        b" \"a\"=1",
        b"   f=1   1700000000000000000  ",
        b" \tf=1",
        b" f=1 -1",
        b" f=1 1.5",
        b" f=1 1e9",
        b" f=1 noon",
        b" f=1 1 2",
        b" f=1 9223372036854775806",
        b" f=1 9223372036854775808",
    ];
    endings.extend(others.map(Vec::from));
    let long = |bytes| "x".repeat(bytes);
    endings.push(format!(",t={} f=1", long(60_000)).into());
    endings.push(format!(" {}=1", long(2000)).into());
    endings.push(format!(" s=\"{}\"", long(200_000)).into());
    endings
}

#[test]
fn lines_are_kept_and_refused_as_influxdb_does_and_have_the_same_values() {
    let influx = influx();
    let node = Node::start("FIELD.WELL7", &FLAGS);
    let http = address_of(&node);
    let mut refused = 0;
    let mut differences = Vec::new();
    for (number, ending) in endings().iter().enumerate() {
        let line = [format!("m{number}").as_bytes(), ending].concat();
        let expected = if influx.takes(&line) { 204 } else { 400 };
        refused += 2 * u64::from(expected == 400);
        for request in ["POST /write?db=plant", "POST /api/v2/write?bucket=plant"] {
            let status = call(&http, request, &line).status;
            if status != expected {
                differences.push(format!("{status} for {:.80}", text(&line)));
            }
        }
    }
    assert_eq!(differences, [""; 0]);
    assert!(refused > 50 && node.status()["writes"]["refused_lines"] == refused);
    // Files have these, and InfluxDB 2 takes the second.
    for line in [&b"x f=1 1\r\n"[..], b"x u=1u", br"x a\\=1", b"x,t=a=b f=1"] {
        assert!(!influx.takes(line), "{}", text(line));
        assert_eq!(call(&http, "POST /write", &[b"_", line].concat()).status, 204);
    }
    let mut compared = 0;
    for row in node.objects(&["history", "export"]) {
        let name = row["point"].as_str().unwrap().strip_suffix(" f");
        let Some(name) = name.filter(|name| name.bytes().all(|byte| byte.is_ascii_alphanumeric()))
        else {
            continue;
        };
        let ours = &row["value"];
        let theirs = influx.value(name);
        assert!(
            *ours == theirs || ours.is_f64() && ours.as_f64() == theirs.as_f64(),
            "{name}: {ours} {theirs}"
        );
        compared += 1;
    }
    assert!(compared > 50, "{compared}");
}

#[test]
fn what_influxdb_keeps_of_lines_with_odd_names_and_texts_is_kept() {
    let influx = influx();
    let node = Node::start("FIELD.WELL7", &FLAGS);
    let http = address_of(&node);
    let mut random = fastrand::Rng::with_seed(1);
    let parts: [&[u8]; _] =
        [b"a", b"b", b"\\", b"\\", b"\\ ", b"\\,", b"\\=", b"\"", b" ", b",", b"=", b"\xe9", b"#"];
    let mut kept = 0;
    let mut lost = Vec::new();
    for number in 0..2000 {
        let mut line = format!("m{number}").into_bytes();
        let odd_one = random.usize(..5);
        for (at, fixed) in
            [",t", "=v", " f", "=\"", "\" 1700000000000000000"].into_iter().enumerate()
        {
            let count = if at == odd_one { random.usize(1..5) } else { 0 };
            (0..count).for_each(|_| line.extend_from_slice(parts[random.usize(..parts.len())]));
            line.extend_from_slice(fixed.as_bytes());
        }
        if influx.takes(&line) {
            kept += 1;
            if call(&http, "POST /write", &line).status != 204 {
                lost.push(text(&line));
            }
        }
    }
    assert!(lost.is_empty() && kept > 800, "of {kept}:\n{}", lost.join("\n"));
}
