"""Clients of MQTT for the tests: paho-mqtt, and Debian's mosquitto with its own clients."""

import queue
import socket
import subprocess

import paho.mqtt.client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from manual import TIMEOUT_SECONDS, eventually, lasting_port


def properties(packet, **values):
    made = Properties(getattr(PacketTypes, packet))
    for name, value in values.items():
        setattr(made, name, value)
    return made


class Client:
    """A paho client with a thread of its own. Its session lasts for a day, and it reconnects by itself."""

    def __init__(self, server, name, version=paho.MQTTv5, prepare=lambda client: None):
        is_old = version != paho.MQTTv5
        clean = {"clean_session": False} if is_old else {}
        self.paho = paho.Client(paho.CallbackAPIVersion.VERSION2, name, protocol=version, **clean)
        self.messages = queue.Queue()
        self.answers = queue.Queue()
        self.published = queue.Queue()
        connacks = queue.Queue()
        self.paho.on_message = lambda _client, _data, message: self.messages.put(message)
        self.paho.on_connect = lambda _client, _data, flags, code, _more: connacks.put((flags.session_present, code))
        self.paho.on_subscribe = lambda _client, _data, _id, codes, _more: self.answers.put(codes)
        self.paho.on_publish = lambda _client, _data, _id, code, _more: self.published.put(code)
        self.paho.reconnect_delay_set(0.05, 0.2)
        prepare(self.paho)
        host, port = server.mqtt.split(":")
        lasting = {"clean_start": False, "properties": properties("CONNECT", SessionExpiryInterval=86400)}
        self.paho.connect(host, int(port), **({} if is_old else lasting))
        self.paho.loop_start()
        self.was_present, self.code = connacks.get(timeout=TIMEOUT_SECONDS)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.paho.disconnect()
        self.paho.loop_stop()

    def subscribe(self, topic_filter, qos=2, **options):
        self.paho.subscribe(topic_filter, qos, **options)
        return self.answers.get(timeout=TIMEOUT_SECONDS)[0]

    def publish(self, topic, payload, qos=1, **options):
        """Returns the code of the server's answer."""
        self.paho.publish(topic, payload, qos, **options)
        return self.published.get(timeout=TIMEOUT_SECONDS)

    def next(self):
        return self.messages.get(timeout=TIMEOUT_SECONDS)

    def take(self, count):
        """The next so many messages, each as its topic and its payload."""
        return [f"{message.topic} {message.payload.decode()}" for message in (self.next() for _ in range(count))]


def mosquitto(program, server, *arguments, text=None):
    """Runs mosquitto_pub or mosquitto_sub, and returns what it printed."""
    host, port = server.mqtt.split(":")
    command = [f"mosquitto_{program}", "-h", host, "-p", port, *arguments]
    done = subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True, timeout=TIMEOUT_SECONDS)
    return done.stdout


def is_listening(address):
    host, port = address.split(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


class Mosquitto:
    """A broker on loopback, which saves its sessions when it is stopped."""

    def __init__(self, folder, settings="allow_anonymous true"):
        port = lasting_port()
        self.mqtt = f"127.0.0.1:{port}"
        self.file = folder / "mosquitto.conf"
        usual = f"user root\nlog_dest none\nmax_queued_messages 0\npersistence true\npersistence_location {folder}/"
        self.file.write_text(f"{usual}\nlistener {port} 127.0.0.1\n{settings}\n")

    def __enter__(self):
        self.process = subprocess.Popen(["mosquitto", "-c", self.file])
        eventually(lambda: is_listening(self.mqtt))
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()
