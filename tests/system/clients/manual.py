"""The manual's examples: finding them, noting which test runs each, and a shell to run them in."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).parents[3]
PAGES = {path.name: path for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
# Only a test that is failing waits this long.
TIMEOUT_SECONDS = 120
# The examples that some test has asked for, each with its page.
TESTED = set()


def blocks(page):
    """The language and the text of each of a page's examples."""
    return re.findall(r"^```(\w+)\n(.*?)^```", PAGES[page].read_text(), re.DOTALL | re.MULTILINE)


def example(page, words):
    """The one example of a page that has these words. Call it as a module loads, so that it counts as tested."""
    (text,) = (text for _, text in blocks(page) if words in text)
    TESTED.add((page, text))
    return text


def replaced(text, *pairs):
    """An example, with what belongs to the reader's machine changed for this one."""
    for old, new in pairs:
        assert old in text, old
        text = text.replace(old, str(new))
    return text


def eventually(check):
    """Calls `check` until its result is true, and returns that result."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := check()):
        assert time.monotonic() < deadline, f"gave up waiting at line {check.__code__.co_firstlineno}"
        time.sleep(0.1)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


PORTS_BELOW_EPHEMERAL = iter(range(20000 + os.getpid() % 100 * 100, 32768))


def lasting_port():
    """A free port that the system gives no connection, so that a server can stop and have it again."""
    for port in PORTS_BELOW_EPHEMERAL:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no port is free")


class Shell:
    """Runs scripts in a folder. Each of the manual's ports stands for a free one, on loopback."""

    def __init__(self, folder):
        self.folder = folder
        # Each script leads a process group, which also holds whatever the script left running.
        self.scripts = []
        self.ports = {}
        self.environment = {"PATH": f"{Path(os.environ['POSTROAD']).parent}:{os.environ['PATH']}:/usr/sbin"}

    def address_for(self, port):
        """The address that stands for one of the manual's ports."""
        while str(port) not in self.ports:
            # A port stays free until its node starts, so the system may give it out twice.
            if (free := free_port()) not in self.ports.values():
                self.ports[str(port)] = free
        return f"127.0.0.1:{self.ports[str(port)]}"

    def localise(self, text):
        """The text, with each of the manual's addresses changed to the one that stands for it."""
        address = r"(?:127\.0\.0\.1|0\.0\.0\.0|hub\.example\.com|hub):(78\d\d)"
        return re.sub(address, lambda match: self.address_for(match[1]), text)

    def start(self, script, node_port=7801, folder="."):
        """Starts a script on a machine whose own node has `node_port`. Returns its process and its file of output."""
        lines = []
        started = []
        for line in self.localise(script).replace("\\\n", "").splitlines():
            # A busy machine may take longer to start a node than the manual allows.
            waits = [f"until postroad status --node {address} &>/dev/null; do sleep 0.1; done; " for address in started]
            line = re.sub(r"\bsleep \d+", "".join(waits) + r"\g<0>", line)
            if "postroad serve " in line:
                given = re.search(r"--listen (\S+)", line)
                started.append(given[1] if given else self.address_for(node_port))
                line = line.replace("postroad serve ", f"postroad serve --http off --set listen={started[-1]} ")
            lines.append(line)
        return self.spawn("set -uo pipefail\n" + "\n".join(lines), node_port, folder)

    def spawn(self, script, node_port, folder):
        """Starts bash on a script, which ends at the first command that fails."""
        (self.folder / folder).mkdir(exist_ok=True)
        output = self.folder / f"output{len(self.scripts)}"
        with output.open("w") as file:
            process = subprocess.Popen(
                ["bash", "-e", "-c", script],
                cwd=self.folder / folder,
                env=self.environment | {"POSTROAD_NODE": self.address_for(node_port)},
                stdin=subprocess.DEVNULL,
                stdout=file,
                start_new_session=True,
            )
        self.scripts.append(process)
        return process, output

    def run(self, script, node_port=7801, folder=".", status=0):
        """Returns what the script printed. What it started in the background goes on."""
        return finish(*self.start(script, node_port, folder), status)

    def run_as_printed(self, script):
        """Runs a script with only its ports changed. Returns what a terminal would show, standard error included."""
        return finish(*self.spawn("exec 2>&1\n" + self.localise(script), 7801, "."), status=0)

    def json(self, arguments, node_port=7801):
        return json.loads(self.run(f"postroad {arguments} --json", node_port))

    def serve(self, flags, node_port=7801, folder="."):
        """Starts a node, and returns once it answers, since `start` makes each `sleep` wait for that."""
        self.run(f"postroad serve {flags} &\nsleep 0", node_port, folder)

    def close(self):
        for process in self.scripts:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        self.scripts.clear()


def finish(process, output, status):
    """Waits for a script to exit with this status, and returns what it printed."""
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(timeout=2 * TIMEOUT_SECONDS)
    assert process.returncode == status, output.read_text()
    return output.read_text()
