"""Real nodes on loopback that a test can kill, back up and restore."""

import json
import os
import re
import shutil
import socket
import subprocess
import urllib.request
from pathlib import Path

from manual import TIMEOUT_SECONDS, eventually

BINARY = os.environ["POSTROAD"]


def attempt(*arguments):
    return subprocess.run([BINARY, *arguments], check=False, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)


def postroad(*arguments):
    """Runs a command that must succeed, and returns what it printed."""
    done = attempt(*arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Machine:
    """A node's name, folder and address, which all outlast its process."""

    def __init__(self, folder, name):
        self.folder = folder
        self.name = name
        self.log = folder.with_suffix(".log")
        self.backup = folder.with_suffix(".backup")
        self.process = None
        self.http = None
        self.flags = []
        # While this socket is bound, the port is given to no other listener and to no outgoing connection.
        self.reservation = socket.socket()
        self.reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.reservation.bind(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.reservation.getsockname()[1]}"

    def start(self, *flags):
        """Starts the node with these flags and all that it was given before."""
        self.flags += flags
        command = [BINARY, "serve", "--name", self.name, "--dir", self.folder, "--listen", self.address]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [*command, "--http", "127.0.0.1:0", *self.flags], stdout=subprocess.PIPE, stderr=log, text=True
            )
        assert "ready" in self.process.stdout.readline(), self.log.read_text()
        self.http = self.json("status")["http"]
        return self

    def stop(self):
        self.process.terminate()
        assert self.process.wait(TIMEOUT_SECONDS) == 0, self.log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()

    def destroy(self):
        self.kill()
        shutil.rmtree(self.folder)

    def back_up(self):
        """Makes the node's backup, or brings it up to date."""
        self.run("backup", self.backup, "--update")

    def restore(self, backup):
        postroad("restore", backup, self.folder)
        self.start()

    def attempt(self, *arguments):
        return attempt(*arguments, "--node", self.address)

    def run(self, *arguments):
        return postroad(*arguments, "--node", self.address)

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json"))

    def objects(self, *arguments):
        return [json.loads(line) for line in self.run(*arguments, "--json").splitlines()]

    def receive(self, queue, count):
        return self.objects("receive", queue, "--count", str(count))

    def request(self, path, body=None):
        with urllib.request.urlopen(f"http://{self.http}{path}", body, TIMEOUT_SECONDS) as answer:
            return answer.read().decode()

    def metric(self, name):
        return float(re.search(rf"^{re.escape(name)} (\S+)$", self.request("/metrics"), re.MULTILINE)[1])

    def status(self):
        return json.loads(self.request("/v1/status"))

    def peer(self, other):
        (peer,) = (peer for peer in self.status()["peers"] if peer["name"] == other.name)
        return peer

    def are_all_peers_up(self):
        return all(peer["state"] == "up" for peer in self.status()["peers"])

    def pair_with(self, hub, *standbys):
        addresses = ",".join(machine.address for machine in [hub, *standbys])
        invitation = self.folder.with_suffix(".invitation")
        invitation.write_text(hub.run("peer", "invite", self.name, "--address", addresses))
        self.run("peer", "join", invitation)

    def wait_until_delivered(self, other):
        """Waits until a peer is up, and has acknowledged all that this node has for it."""

        def is_delivered():
            peer = self.peer(other)
            return peer["state"] == "up" and peer["backlog"] == 0 and peer["replaying"] == 0

        eventually(is_delivered)

    def cpu_seconds(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        user_ticks, system_ticks = fields[11:13]
        return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")


class Fleet:
    """The machines of one test."""

    def __init__(self, folder):
        self.folder = folder
        self.machines = []

    def add(self, name):
        machine = Machine(self.folder / f"{len(self.machines)}-{name.replace('.', '-')}", name)
        self.machines.append(machine)
        return machine

    def close(self):
        for machine in self.machines:
            if machine.process:
                machine.kill()
            machine.reservation.close()
