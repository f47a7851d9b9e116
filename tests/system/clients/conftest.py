"""Real nodes on loopback, for the tests of third-party clients. POSTROAD names the binary."""

import json
import os
import subprocess

import pytest

from manual import Shell, eventually, lasting_port

BINARY = os.environ["POSTROAD"]


class Node:
    def __init__(self, folder, *flags, name="HQ.HUB", pick_port=lambda: 0):
        self.folder = folder
        self.command = [BINARY, "serve", "--name", name, "--dir", folder, *flags]
        self.address, self.http, self.stomp, self.mqtt = (f"127.0.0.1:{pick_port()}" for _ in range(4))
        self.start()

    def start(self):
        """Starts the node, on the ports that it had if it has run before."""
        ports = ["--listen", self.address, "--http", self.http, "--stomp", self.stomp, "--mqtt", self.mqtt]
        self.process = subprocess.Popen([*self.command, *ports], stdout=subprocess.PIPE, text=True)
        self.address = self.process.stdout.readline().split()[-1]
        status = self.json("status")
        self.http = status["http"]
        self.stomp = status["stomp"]
        self.mqtt = status["mqtt"]

    def kill(self):
        self.process.kill()
        self.process.wait()

    def run(self, *arguments):
        command = [BINARY, *arguments, "--node", self.address]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json"))

    def wait_until_empty(self, queue):
        eventually(lambda: self.json("queue", "show", queue)["messages"] == 0)


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    node = Node(tmp_path / "node")
    yield node
    node.kill()


@pytest.fixture
def start_node(tmp_path, monkeypatch):
    """Starts a node of a name with a file of settings. Its ports stay its own while it is down."""
    monkeypatch.setenv("no_proxy", "*")
    nodes = []

    def start(name, settings=""):
        file = tmp_path / f"{name}.toml"
        file.write_text(settings)
        nodes.append(Node(tmp_path / name, "--config", file, name=name, pick_port=lasting_port))
        return nodes[-1]

    yield start
    for node in nodes:
        node.kill()


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path)
    yield shell
    shell.close()
