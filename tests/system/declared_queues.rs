//! The queues that a configuration file declares.

use std::fs;

use serde_json::json;

use crate::support::{Node, assert_fails, eventually, postroad};

const QUEUES: &str = r#"
[[queues]]
name = "commands"

[[queues]]
name = "orders"
label = "From the tills"
type = "sales"
journal = true
deliveries_max = 5
retry_delay_ms = "30s"
quota = { bytes = "64MiB", overflow = "drop-oldest" }

[[queues]]
Name = "prices"
retry_delay_ms = 1500
quota.messages = 9
"#;

#[test]
fn a_declared_queue_is_made_with_its_settings_and_one_that_exists_is_left_as_it_is() {
    let mut node = Node::new("FIELD.WELL7", &[]);
    node.configure(QUEUES);
    let orders = node.queue("orders");
    let keys = ["label", "type", "journal", "deliveries_max", "retry_delay_ms", "quota"];
    let quota = json!({ "bytes": 64 << 20, "messages": null, "overflow": "drop-oldest" });
    assert_eq!(
        json!(keys.map(|key| &orders[key])),
        json!(["From the tills", "sales", true, 5, 30_000, quota])
    );
    let prices = node.queue("prices");
    assert_eq!([&prices["retry_delay_ms"], &prices["quota"]["messages"]], [1500, 9]);

    node.run(&["queue", "set", "orders", "--label", "Changed"]);
    node.run(&["send", "orders", "kept"]);
    node.run(&["queue", "delete", "commands"]);
    node.configure(&QUEUES.replace("orders", "ORDERS"));
    assert_eq!(node.queue("orders")["label"], "Changed");
    assert_eq!(node.receive("orders", 1), "kept\n");
    assert_eq!(node.queue("commands")["messages"], 0);
}

#[test]
fn a_declared_queue_is_there_for_the_first_message_from_a_peer() {
    let hub = Node::start("HQ.HUB", &[]);
    hub.run(&["send", "FIELD.WELL7/commands", "open the valve"]);
    let mut site = Node::new("FIELD.WELL7", &["--peer", &hub.as_peer()]);
    site.configure(QUEUES);
    assert_eq!(site.receive("commands", 1), "open the valve\n");
    eventually("the hub knows", || hub.status()["peers"][0]["backlog"] == 0);
    assert_eq!(hub.queue("system$;deadletter")["messages"], 0);
}

#[test]
fn a_bad_entry_is_named_and_nothing_is_made() {
    let node = Node::new("FIELD.WELL7", &[]);
    let file = node.beside("node.toml");
    let long_type = format!("name = 'b'\ntype = '{}'", "x".repeat(41));
    for (entry, cause) in [
        ("label = 'b'", "line 3: [[queues]] needs name"),
        ("name = 'A'", "line 4: queue 'A': it is declared twice"),
        ("name = 'HQ.HUB/b'", "line 4: queue 'HQ.HUB/b': "),
        ("name = 'system$;deadletter'", "queue 'system$;deadletter': every node has that"),
        (
            "name = 'b'\njornal = true",
            "line 5: queue 'b': unknown key 'jornal'; the nearest known key is journal",
        ),
        (
            "name = 'b'\nmax_deliveries = 5",
            "queue 'b': unknown key 'max_deliveries'; write deliveries_max",
        ),
        ("name = 'b'\nquota = '1MiB'", "queue 'b': unknown key 'quota'; write quota.bytes"),
        ("name = 'b'\nquota.bytes = 'lots'", "line 5: queue 'b': quota.bytes: "),
        ("name = 'b'\ndeliveries_max = 0", "queue 'b': deliveries_max: write a whole number"),
        ("name = 'b'\ndeliveries_max = 9999999999", "queue 'b': deliveries_max: "),
        ("name = 'b'\nlabel = \"two\\nlines\"", "line 5: queue 'b': label: "),
        ("name = 'b'\nlabel = ['x']", "line 5: queue 'b': label takes text"),
        (&long_type, "line 5: queue 'b': type: "),
    ] {
        fs::write(&file, format!("[[queues]]\nname = 'a'\n[[queues]]\n{entry}")).unwrap();
        let mut serve = postroad(&["serve", "--listen", "127.0.0.1:0", "--http", "off"]);
        serve.args(["--config", &file, "--dir"]).arg(node.folder());
        assert_fails(serve.output().unwrap(), 1, cause);
        assert!(!node.folder().exists(), "{entry}");
    }
}
