"""Real nodes on loopback, for the tests of third-party clients. POSTROAD names the binary."""

import json
import os
import subprocess

import pytest

from manual import Shell, eventually

BINARY = os.environ["POSTROAD"]


class Node:
    def __init__(self, folder):
        self.folder = folder
        ports = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--stomp", "127.0.0.1:0"]
        command = [BINARY, "serve", "--name", "HQ.HUB", "--dir", folder, *ports]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.address = self.process.stdout.readline().split()[-1]
        status = self.json("status")
        self.http = status["http"]
        self.stomp = status["stomp"]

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
    node.process.kill()
    node.process.wait()


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path)
    yield shell
    shell.close()
