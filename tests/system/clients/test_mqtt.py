"""paho-mqtt and Mosquitto's clients against real nodes, and the other ways to publish and subscribe."""

import json
import queue
import random
import socket
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import paho.mqtt.client as paho
import pytest
import stomp

from manual import TIMEOUT_SECONDS, eventually
from mqtt_clients import Client, mosquitto, properties

CONNECT = b"\x10\x0c\0\x04MQTT\x04\x02\0\0\0\0"
CONNACK = b"\x20\x02\0\0"


def all_that_comes(node, sent):
    host, port = node.mqtt.split(":")
    with socket.create_connection((host, port), TIMEOUT_SECONDS) as connection:
        connection.sendall(sent)
        return connection.makefile("rb").read()


def post(node, path, body=b"", headers=None):
    with urllib.request.urlopen(urllib.request.Request(f"http://{node.http}/v1{path}", body, headers or {})) as answer:
        return json.loads(answer.read() or "null")


@pytest.mark.parametrize("version", ["mqttv31", "mqttv311", "mqttv5"])
def test_all_that_was_acknowledged_to_mosquittos_clients_outlives_a_kill(start_node, version):
    node = start_node("HQ.HUB")
    session = ["-V", version, "-i", "panel", "-c", "-q", "2", "-t", "plant/#"]
    mosquitto("sub", node, *session, "-E")
    lines = "".join(f"{number}\n" for number in range(500))
    mosquitto("pub", node, "-V", version, "-q", "1", "-t", "plant/count", "-l", text=lines)
    mosquitto("pub", node, "-V", version, "-q", "2", "-t", "mode", "-r", "-m", "auto")
    node.kill()
    node.start()
    assert mosquitto("sub", node, *session, "-C", "500") == lines
    assert mosquitto("sub", node, "-V", version, "-t", "+", "-C", "1", "-F", "%r %t %p") == "1 mode auto\n"


def test_qos_2_across_two_nodes_that_are_killed_again_and_again_gives_each_message_once(start_node):
    rule = 'RECONNECT_MAX = "100ms"\n[[topics]]\nfilter = "#"\nnode = "{}"\n'
    hub = start_node("HQ.HUB", rule.format("FIELD.WELL7"))
    well = start_node("FIELD.WELL7", rule.format("HQ.HUB") + f'[peers]\n"HQ.HUB" = "{hub.address}"')
    chance = random.Random(1)
    with (
        Client(hub, "listener") as at_hub,
        Client(well, "listener", paho.MQTTv311) as at_well,
        Client(well, "speaker") as up,
        Client(hub, "speaker", paho.MQTTv311) as down,
    ):
        at_hub.subscribe("#")
        at_well.subscribe("#")
        for start in range(0, 1200, 100):
            for number in range(start, start + 100):
                up.paho.publish("up", number, 2)
                down.paho.publish("down", number, 2)
            time.sleep(chance.uniform(0, 0.05))
            victim = chance.choice([hub, well])
            victim.kill()
            victim.start()
            eventually(lambda least=start + 50: min(up.published.qsize(), down.published.qsize()) >= least)
        for listener in (at_hub, at_well):
            heard = listener.take(2400)
            for topic in ("up", "down"):
                assert [text for text in heard if text.startswith(topic)] == [f"{topic} {n}" for n in range(1200)]
        up.paho.publish("end", "", 2)
        assert at_hub.take(1) == at_well.take(1) == ["end "]


def test_properties_cross_between_mqtt_http_stomp_and_the_command_line(node):
    post(node, "/sessions/web/subscribe?filter=orders/+")
    frames = queue.Queue()
    listener = stomp.ConnectionListener()
    listener.on_message = listener.on_receipt = listener.on_error = frames.put
    connection = stomp.Connection12([tuple(node.stomp.split(":"))])
    connection.set_listener("frames", listener)
    connection.connect(wait=True)
    connection.subscribe("/topic/orders/#", id="1", headers={"receipt": "r"})
    assert frames.get(timeout=TIMEOUT_SECONDS).cmd == "RECEIPT"
    with Client(node, "till") as till:
        till.subscribe("orders/#", properties=properties("SUBSCRIBE", SubscriptionIdentifier=7))
        given = {"ContentType": "text/plain", "CorrelationData": b"1041", "UserProperty": [("till", "7")]}
        till.publish("orders/a", "mqtt", properties=properties("PUBLISH", **given))
        named = {"content-type": "text/plain", "till": "7"}
        post(node, "/topics/orders/a?correlation_id=1041&header=till%3D7", b"http", {"Content-Type": "text/plain"})
        flags = ["--correlation-id", "1041", "--header", "content-type=text/plain", "--header", "till=7"]
        node.run("publish", "orders/a", "command", *flags)
        connection.send("/topic/orders/a", "stomp", headers=named | {"correlation-id": "1041"})
        bodies = ["mqtt", "http", "command", "stomp"]
        for body in bodies:
            message = till.next()
            assert (message.payload.decode(), message.properties.SubscriptionIdentifier) == (body, [7])
            assert {name: getattr(message.properties, name) for name in given} == given
            frame = frames.get(timeout=TIMEOUT_SECONDS)
            assert frame.body == body
            assert frame.headers.items() >= (named | {"destination": "/topic/orders/a"}).items()
    taken = post(node, "/sessions/web/receive?count=9")["messages"]
    assert [(one["topic"], one["body"], one["correlation_id"], one["headers"]) for one in taken] == [
        ("orders/a", body, "1041", named) for body in bodies
    ]
    post(node, "/acknowledge", json.dumps({"receipts": [one["receipt"] for one in taken]}).encode())
    connection.disconnect()
    eventually(
        lambda: [(one["name"], one["messages"]) for one in node.json("session", "list")] == [("till", 0), ("web", 0)]
    )


def test_the_members_of_a_shared_subscription_have_each_message_once_between_them(node):
    with Client(node, "one") as one, Client(node, "other", paho.MQTTv311) as other:
        one.subscribe("$share/workers/jobs", 1)
        other.subscribe("$share/workers/jobs", 2)
        mosquitto("pub", node, "-q", "2", "-t", "jobs", "-l", text="".join(f"{n}\n" for n in range(200)))
        eventually(lambda: one.messages.qsize() + other.messages.qsize() == 200)
        shares = [member.take(member.messages.qsize()) for member in (one, other)]
        assert all(shares) and sorted(shares[0] + shares[1]) == sorted(f"jobs {n}" for n in range(200))


def test_a_client_that_falls_silent_is_dropped_and_its_will_is_published(node):
    with Client(node, "watcher") as watcher:
        watcher.subscribe("gone")
        with_will = b"\x10\x17\0\x04MQTT\x04\x06\0\x01\0\0\0\x04gone\0\x03bye"
        assert all_that_comes(node, with_will) == CONNACK
        assert watcher.take(1) == ["gone bye"]


@pytest.mark.parametrize(
    ("sent", "answer"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", b""),
        (CONNECT.replace(b"MQTT\x04", b"MQTT\x06"), b"\x20\x02\0\x01"),
        (CONNECT + CONNECT, CONNACK),
        (CONNECT + b"\x30\xff\xff\xff\x7f", CONNACK),
        (CONNECT + b"\x32\x05\0\x01#\0\x01", CONNACK),
        (CONNECT + b"\x32\x05\0\x01\x07\0\x01", CONNACK),
        (CONNECT + b"\x82\x06\0\x01\0\x01a\x03", CONNACK),
    ],
)
def test_a_malformed_or_oversized_packet_ends_that_connection_alone(node, sent, answer):
    with Client(node, "bystander") as bystander:
        bystander.subscribe("#")
        assert all_that_comes(node, sent + b"\xc0\0") == answer
        bystander.publish("still", "here")
        assert bystander.take(1) == ["still here"]


def test_over_tls_a_token_allows_its_topics_and_its_own_sessions_and_no_more(node):
    def as_user(name, allow):
        token = node.json("user", "create", name, "--allow", allow)["token"]

        def prepare(client):
            client.tls_set(node.folder / "tls.crt")
            client.tls_insecure_set(True)
            client.username_pw_set(name, token)

        return prepare

    pump = as_user("pump", "publish:plant/pump/#")
    panel = as_user("panel", "subscribe:plant/#")
    with Client(node, "same", prepare=panel) as reader, Client(node, "same", prepare=pump) as writer:
        assert not writer.was_present
        assert reader.subscribe("#") == "Not authorized" and reader.subscribe("plant/+/speed") == "Granted QoS 2"
        assert writer.publish("plant/fan/speed", "1") == "Not authorized"
        assert writer.publish("plant/pump/speed", "2") == "Success"
        assert reader.take(1) == ["plant/pump/speed 2"]
        node.run("user", "delete", "panel")
        eventually(lambda: not reader.paho.is_connected())
    with Client(node, "same", prepare=panel) as reader:
        assert reader.code == "Bad user name or password"


def test_a_full_queue_refuses_the_publisher_and_a_rule_takes_effect_at_once(node):
    node.run("config", "set", "topics.orders/+.queue=orders")
    node.run("queue", "set", "orders", "--quota-messages", "1")
    with Client(node, "till") as till:
        assert [till.publish("orders/7", text) for text in "ab"] == ["Success", "Quota exceeded"]
        with pytest.raises(subprocess.CalledProcessError):
            node.run("publish", "orders/7", "c")
        message = node.json("receive", "orders")
        assert (message["topic"], message["body"]) == ("orders/7", "a")
        node.run("config", "set", "topics.orders/+=off")
        assert till.publish("orders/7", "d") == "Success"
    assert node.json("queue", "show", "orders")["ledger"]["accepted"] == 1


def test_a_user_who_may_only_publish_can_do_so_from_the_command_line(node, tmp_path):
    token = tmp_path / "token"
    token.write_text(node.json("user", "create", "pump", "--allow", "publish:plant/#")["token"])
    token.chmod(0o600)
    node.run("publish", "plant/speed", "7", "--retain", "--token-file", str(token))
    with pytest.raises(subprocess.CalledProcessError):
        node.run("publish", "other", "7", "--token-file", str(token))
    assert node.run("subscribe", "#", "--count", "1", "-v") == "plant/speed 7\n"


def test_a_session_is_read_by_an_mqtt_client_or_as_a_queue_and_never_by_both(node, capfd):
    node.run("subscribe", "t", "--session", "panel", "--count", "0")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(node.run, "subscribe", "t", "--session", "panel")
        node.run("publish", "t", "first")
        eventually(lambda: node.json("session", "list")[0]["messages"] == 0)
        with Client(node, "panel") as panel:
            assert waiting.exception(60) and "MQTT client" in capfd.readouterr().err
            node.run("publish", "t", "second")
            assert panel.take(1) == ["t second"]
