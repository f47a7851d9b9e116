"""Bridges between a node and Debian's Mosquitto."""

import subprocess

import pytest

from manual import eventually, example, replaced
from mqtt_clients import Client, Mosquitto, mosquitto

BRIDGES = example("mqtt.md", "[[to_mqtt]]")


def bridges(node):
    return node.json("status")["bridges"]


def await_subscription(node, broker, topic):
    """Returns once the bridge from the broker has subscribed, as a retained publication shows."""
    mosquitto("pub", broker, "-q", "1", "-r", "-t", topic, "-m", "ready")
    assert node.run("subscribe", topic, "--count", "1") == "ready\n"


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_publications_wait_at_either_end_while_the_other_is_down(start_node, tmp_path, version):
    broker = Mosquitto(tmp_path)
    lines = "".join(f"{number}\n" for number in range(1500))
    centre = ["-i", "centre", "-c", "-q", "1", "-t", "plant/#"]
    with broker:
        mosquitto("sub", broker, *centre, "-E")
        # In MQTT 3.1.1, only what was retained before the subscription is flagged so.
        mosquitto("pub", broker, "-q", "1", "-r", "-t", "commands/well7/probe", "-m", "ready")
        settings = replaced(BRIDGES, ('broker.example.com:1883"', f'{broker.mqtt}"\nversion = "{version}"'))
        node = start_node("FIELD.WELL7", settings)
        await_subscription(node, broker, "commands/well7/probe")
        node.run("subscribe", "commands/well7/valve", "--session", "plc", "--count", "0")
    mosquitto("pub", node, "-t", "plant/flow", "-l", text=lines)
    eventually(lambda: all(bridge["error"] for bridge in bridges(node)))
    eventually(lambda: node.json("queue", "show", bridges(node)[0]["queue"])["messages"] == 1500)
    node.kill()
    with broker:
        mosquitto("pub", broker, "-q", "1", "-t", "commands/well7/valve", "-l", text=lines)
        node.start()
        assert mosquitto("sub", broker, *centre, "-C", "1500") == lines
        assert node.run("subscribe", "commands/well7/valve", "--session", "plc", "--count", "1500") == lines
        eventually(lambda: node.json("status")["healthy"])


def test_a_topic_that_is_bridged_both_ways_by_two_nodes_comes_to_each_once(start_node, tmp_path):
    with Mosquitto(tmp_path) as broker:
        both = "".join(f'[[{way}]]\nfilter = "#"\nurl = "mqtt://{broker.mqtt}"\n' for way in ("to_mqtt", "from_mqtt"))
        nodes = [start_node(name, both) for name in ("SITE.A", "SITE.B")]
        for node in nodes:
            await_subscription(node, broker, "probe")
        with Client(nodes[0], "a") as a, Client(nodes[1], "b") as b, Client(broker, "c") as c:
            for client in (a, b, c):
                client.subscribe("t")
            for number, client in enumerate([a, b, c, a]):
                client.publish("t", number)
                assert a.take(1) == b.take(1) == c.take(1) == [f"t {number}"]


def test_a_bridge_uses_tls_and_a_password_and_says_why_it_is_refused(start_node, tmp_path):
    names = ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "key.pem"]
    subprocess.run(["openssl", "req", "-x509", *key, *names, "-out", "cert.pem"], cwd=tmp_path, check=True)
    subprocess.run(["mosquitto_passwd", "-c", "-b", "users", "well", "secret"], cwd=tmp_path, check=True)
    files = f"certfile {tmp_path}/cert.pem\nkeyfile {tmp_path}/key.pem\npassword_file {tmp_path}/users"
    (tmp_path / "password").write_text("wrong\n")
    with Mosquitto(tmp_path, files) as broker:
        keys = f'url = "mqtts://well@{broker.mqtt}"\ntls_ca = "../cert.pem"\npassword_file = "../password"'
        node = start_node("FIELD.WELL7", f'[[to_mqtt]]\nfilter = "#"\n{keys}')
        node.run("publish", "t", "waits")
        assert "NotAuthorized" in eventually(lambda: bridges(node)[0]["error"])
        (tmp_path / "password").write_text("secret\r\n")
        eventually(lambda: bridges(node)[0]["carried"] == 1)


def test_a_publication_that_the_node_can_never_take_is_counted_and_blocks_no_other(start_node, tmp_path):
    with Mosquitto(tmp_path) as broker:
        node = start_node("FIELD.WELL7", f'[[from_mqtt]]\nfilter = "#"\nurl = "mqtt://{broker.mqtt}"')
        await_subscription(node, broker, "probe")
        node.run("subscribe", "t", "--session", "plc", "--count", "0")
        large = ["-V", "5", "-D", "publish", "user-property", "note", "x" * 17_000]
        for payload, flags in [("before", []), ("large", large), ("after", [])]:
            mosquitto("pub", broker, "-q", "1", "-t", "t", "-m", payload, *flags)
        assert node.run("subscribe", "t", "--session", "plc", "--count", "2") == "before\nafter\n"
        eventually(lambda: bridges(node)[0]["skipped"] == 1)


def test_in_mqtt_3_the_news_of_a_retained_topic_is_retained_here_too(start_node, tmp_path):
    with Mosquitto(tmp_path) as broker:
        mosquitto("pub", broker, "-q", "1", "-r", "-t", "mode", "-m", "old")
        node = start_node(
            "FIELD.WELL7", f'[[from_mqtt]]\nfilter = "#"\nurl = "mqtt://{broker.mqtt}"\nversion = "3.1.1"'
        )
        assert node.run("subscribe", "mode", "--count", "1") == "old\n"
        mosquitto("pub", broker, "-q", "1", "-r", "-t", "mode", "-m", "new")
        eventually(lambda: node.run("subscribe", "mode", "--count", "1") == "new\n")
