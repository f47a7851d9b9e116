//! What a hub knows of its sites without asking.

use super::*;
use crate::plain_http::{address_of, call};
use crate::support::readings;

#[test]
fn the_hub_knows_each_sites_state_and_still_does_when_both_have_been_down() {
    let mut hub = start_hub(&["--set", "HEALTH_SAMPLE_AGE=1s"]);
    let mut well = site_of(&hub, WELL, &["--forward", "HQ.HUB"], &[]);
    await_site(&hub, WELL, "version", env!("CARGO_PKG_VERSION"));
    assert_eq!(hub.status()["verdict"], "green");
    assert_eq!(well.status()["sites"], Value::Array(Vec::new()));
    let site = seen_from(&hub, WELL);
    assert!(
        site["disk_bytes_free"].as_u64() <= site["disk_bytes"].as_u64()
            && site["disk_bytes_free"].is_u64()
    );
    assert_eq!(site["sample_age_ms"], Value::Null);

    make_dead_letter(&well, "late");
    well.run(&["queue", "set", "q", "--quota-messages", "1", "--overflow", "drop-oldest"]);
    well.send_lines("q", "1\n2\n3\n");
    well.run(&["peer", "pause", "HQ.HUB"]);
    assert!(well.feed(&["history", "import", "-"], readings(0..10).as_bytes()).status.success());
    well.run(&["history", "purge", "HQ.HUB"]);
    await_site(&hub, WELL, "gaps", 1);
    await_site(&hub, WELL, "dropped_messages", 2);
    assert_eq!(seen_from(&hub, WELL)["paused"], true);
    eventually("the samples are old", || {
        hub.run(&["health"]).contains("FIELD.WELL7 has recorded no sample for")
    });
    let health = hub.run(&["health"]);
    for warning in ["dead letters at FIELD.WELL7: 1", "dropped a message", "open gaps", "is paused"]
    {
        assert!(health.contains(warning), "{warning}: {health}");
    }
    let metrics = call(&address_of(&hub), "GET /metrics", b"").text();
    for metric in ["up", "dead_letters", "paused"] {
        assert!(
            metrics.contains(&format!("postroad_site_{metric}{{site=\"{WELL}\"}} 1\n")),
            "{metrics}"
        );
    }
    assert!(hub.run(&["status"]).contains("DEAD LETTERS"));

    well.kill();
    await_site(&hub, WELL, "connected", false);
    hub.stop();
    hub.restart();
    let site = seen_from(&hub, WELL);
    assert_eq!((&site["connected"], &site["dead_letters"]), (&false.into(), &1.into()));

    well.restart();
    well.run(&["queue", "purge", DEAD_LETTERS]);
    await_site(&hub, WELL, "dead_letters", 0);
    hub.run(&["peer", "remove", WELL]);
    assert_eq!(seen_from(&hub, WELL), Value::Null);
}
