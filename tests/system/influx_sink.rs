//! `[[to_influx]]`, with Debian's InfluxDB and VictoriaMetrics.

use serde_json::{Value, json};

use crate::history::{HUB, WELL, source};
use crate::plain_http::{FLAGS, address_of, call};
use crate::servers::Engine;
use crate::support::{Node, assert_fails, eventually, readings, second};

fn hub(address: &str, more: &str) -> Node {
    let mut hub = Node::new(HUB, &FLAGS);
    hub.configure(&format!("[[to_influx]]\nurl = 'http://{address}'\nbucket = 'plant'\n{more}"));
    hub
}

fn sink_error(hub: &Node) -> String {
    hub.status()["bridges"][0]["error"].as_str().unwrap_or_default().to_owned()
}

/// The rows of InfluxDB's answer.
fn select(engine: &Engine, query: &str) -> Value {
    let request = format!("GET /query?db=plant&epoch=s&q=SELECT+{}", query.replace(' ', "+"));
    call(&engine.address, &request, b"").json()["results"][0]["series"][0]["values"].clone()
}

/// Each series of a metric in VictoriaMetrics.
fn series(engine: &Engine, metric: &str) -> Vec<Value> {
    call(&engine.address, "GET /internal/force_flush", b"").bytes();
    crate::support::objects(
        &call(&engine.address, &format!("GET /api/v1/export?match[]={metric}"), b"").text(),
    )
}

#[test]
fn influxdb_gets_every_sample_through_kills_of_both_and_retention_waits_for_it() {
    let mut engine = Engine::influxdb(tempfile::tempdir().unwrap(), "");
    let mut hub = hub(&engine.address, "");
    hub.run(&["config", "set", "HISTORY_COMPACT_AFTER=100ms"]);
    hub.run(&["config", "set", "HISTORY_RETENTION=2s"]);
    let well = source(WELL, &hub, &["FORWARDING_INTERVAL=0s"]);
    for round in 0..4 {
        well.import(&readings(round * 20_000..(round + 1) * 20_000));
        if round % 2 == 0 {
            engine.stop("KILL");
            eventually("the sink is held up", || !sink_error(&hub).is_empty());
        } else {
            engine.start();
        }
        hub.restart();
    }
    let counts = "count(value) FROM pressure WHERE source='FIELD.WELL7'";
    eventually("all have crossed", || {
        select(&engine, counts) == json!([[0, 80_000]])
            && select(&engine, "count(value) FROM flow") == json!([[0, 80_000]])
    });
    eventually("retention has caught up", || hub.export(&[]).lines().count() == 1);
    assert!(sink_error(&hub).is_empty());
}

#[test]
fn a_sample_that_influxdb_refuses_is_a_dead_letter_and_a_correction_replaces_its_quality() {
    let engine = Engine::influxdb(tempfile::tempdir().unwrap(), "");
    let hub = hub(&engine.address, "");
    let import = |rows: &[(&str, usize, &str)]| {
        let row =
            |(point, at, rest): &(&str, usize, &str)| format!("{point},{},{rest}\n", second(*at));
        hub.import(&format!(
            "point,time,value,quality\n{}",
            rows.iter().map(row).collect::<String>()
        ));
    };
    import(&[("level", 0, "20,bad"), ("level", 1, "20.5,0")]);
    eventually("the field has a type", || {
        select(&engine, "quality FROM level")[0][1] == 0x8000_0000_u32
    });
    import(&[
        ("level", 0, "19.5,0"),
        ("level", 2, "high,0"),
        ("level", 3, "inf,0"),
        ("level", 4, "21,0"),
        ("\"#a, b=\\\"", 0, "\"x\"\"\ny\",0"),
    ]);
    assert_eq!(
        call(&address_of(&hub), "POST /write", br"cpu,host=a\ b,source=x idle=7i 5000000000")
            .status,
        204
    );
    eventually("the last has crossed", || {
        select(&engine, "* FROM cpu") == json!([[5, "a b", 7, 0, HUB, "x"]])
    });
    let at = |second: i64| 1_700_000_000 + second;
    assert_eq!(
        select(&engine, "value,quality FROM level"),
        json!([[at(0), 19.5, 0], [at(1), 20.5, 0], [at(4), 21, 0]])
    );
    assert_eq!(select(&engine, "value FROM /b=/"), json!([[at(0), "x\"\\ny"]]));
    eventually("two are kept", || hub.objects(&["browse", "system$;deadletter"]).len() == 2);
    let letters = hub.run(&["browse", "system$;deadletter", "--json"]);
    assert!(
        letters.contains("field type conflict")
            && letters.contains(",high,0")
            && letters.contains("no infinity"),
        "{letters}"
    );
}

#[test]
fn victoria_metrics_gets_every_number_by_either_api_and_no_zero_in_place_of_text() {
    for version in ["", "org = 'acme'"] {
        let mut engine = Engine::victoria_metrics(tempfile::tempdir().unwrap());
        let mut hub = hub(&engine.address, version);
        hub.import(&readings(0..3000));
        let count = |engine: &Engine| {
            series(engine, "flow_value").first().map(|one| {
                one["timestamps"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(Value::as_i64)
                    .collect::<std::collections::BTreeSet<_>>()
                    .len()
            })
        };
        eventually("the first have crossed", || count(&engine) == Some(3000));
        engine.stop("TERM");
        hub.import(&format!("time,mode\n{},auto\n", second(0)));
        hub.import(&readings(3000..6000));
        eventually("the sink is held up", || sink_error(&hub).contains("cannot reach"));
        assert_fails(hub.attempt(&["health"]), 1, "");
        hub.restart();
        engine.start();
        eventually("all have crossed", || count(&engine) == Some(6000));
        assert_eq!(series(&engine, "flow_value")[0]["metric"]["source"], HUB);
        assert_eq!(series(&engine, "mode_value"), [] as [Value; 0]);
    }
}

#[test]
fn an_engine_that_refuses_every_request_holds_the_samples_up_and_loses_none() {
    let engine =
        Node::start("HQ.ENGINE", &[&FLAGS[..], &["--set", "REQUIRE_CLIENT_TOKENS=true"]].concat());
    let hub = hub(&address_of(&engine), "version = '2'\ntoken_file = '../token'");
    std::fs::write(hub.beside("token"), "wrong\n").unwrap();
    hub.import(&readings(0..10));
    eventually("it is refused", || sink_error(&hub).contains("401"));
    std::fs::copy(engine.folder().join("owner.token"), hub.beside("token")).unwrap();
    eventually("all have crossed", || hub.status()["bridges"][0]["carried"] == 20);
    assert_eq!(hub.objects(&["browse", "system$;deadletter"]).len(), 0);
}
