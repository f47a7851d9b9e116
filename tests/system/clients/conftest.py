"""Real nodes on loopback, for other people's clients. POSTROAD names the binary."""

import json
import os
import subprocess
import time

import pytest

from manual import Shell

BINARY = os.environ["POSTROAD"]


class Node:
    def __init__(self, folder):
        self.folder = folder
        ports = [it for flag in ("--listen", "--http", "--stomp") for it in (flag, "127.0.0.1:0")]
        command = [BINARY, "serve", "--name", "HQ.HUB", "--dir", folder, *ports]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.address = self.process.stdout.readline().split()[-1]
        status = self.json("status")
        self.http, self.stomp = status["http"], status["stomp"]

    def run(self, *arguments):
        command = [BINARY, *arguments, "--node", self.address]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json"))

    def wait_until_empty(self, queue):
        deadline = time.monotonic() + 120
        while self.json("queue", "show", queue)["messages"]:
            assert time.monotonic() < deadline
            time.sleep(0.05)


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
