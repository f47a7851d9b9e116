"""The examples of the pages about topics and MQTT."""

import json

from manual import eventually, example, replaced
from mqtt_clients import mosquitto

COMMANDS = example("topics.md", "postroad publish plant/pump/mode")
RULES = example("topics.md", "[[topics]]")
MOSQUITTO = example("mqtt.md", "mosquitto_sub")


def test_a_session_has_the_retained_value_and_what_was_published_while_it_was_away(shell):
    shell.serve("--name HQ.HUB")
    assert shell.run(COMMANDS).startswith("plant/pump/mode auto\nplant/pump/speed 1450\nSESSION")


def test_what_mosquittos_client_publishes_outlives_a_kill(shell):
    port = shell.address_for(1883).split(":")[1]
    assert shell.run(replaced(MOSQUITTO, ("1883", port))).endswith("plant/pump/speed 1450\n")


def test_each_rule_sends_its_publications_where_it_says(start_node):
    hub = start_node("HQ.HUB", '[[queues]]\nname = "orders"')
    well = start_node("FIELD.WELL7", RULES + f'[peers]\n"HQ.HUB" = "{hub.address}"')
    hub.run("subscribe", "#", "--session", "all", "--count", "0")
    reading = '{"Time": "2026-03-01T12:00:00", "AM2301": {"Temperature": 21.5}}'
    for topic, payload in [
        ("plant/pump", "on"),
        ("orders/7", "two pallets"),
        ("tele/shed/SENSOR", reading),
        ("tele/shed/SENSOR", "{broken"),
    ]:
        mosquitto("pub", well, "-q", "1", "-t", topic, "-m", payload)
    assert hub.run("subscribe", "#", "--session", "all", "--count", "1", "-v") == "well7/plant/pump on\n"
    assert hub.run("receive", "orders") == "two pallets\n"
    sample = json.loads(eventually(lambda: well.run("history", "export", "--json")))
    assert (sample["point"], sample["value"]) == ("tele/shed/SENSOR/AM2301/Temperature", 21.5)
    assert sample["time"].startswith("2026-03-01T11:00:00")
    dead = well.json("browse", "system$;deadletter")
    assert (dead["topic"], dead["body"]) == ("tele/shed/SENSOR", "{broken") and "not JSON" in dead["explanation"]
    status = well.json("status")
    assert status["topics"]["unreadable"] == 1 and [warning["kind"] for warning in status["warnings"]] == ["topics"]
