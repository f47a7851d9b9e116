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
PAGES = {it.name: it for it in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
PATIENCE = 120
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


def eventually(look):
    deadline = time.monotonic() + PATIENCE
    while not (seen := look()):
        assert time.monotonic() < deadline, f"gave up waiting at line {look.__code__.co_firstlineno}"
        time.sleep(0.1)
    return seen


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Shell:
    """Runs scripts in a folder. Each of the manual's ports stands for a free one, on loopback."""

    def __init__(self, folder):
        self.folder, self.groups, self.ports = folder, [], {}
        self.environment = {"PATH": f"{Path(os.environ['POSTROAD']).parent}:{os.environ['PATH']}:/usr/sbin"}

    def at(self, port):
        """The address that stands for one of the manual's ports."""
        return f"127.0.0.1:{self.ports.setdefault(str(port), free_port())}"

    def localise(self, text):
        return re.sub(r"(?:127\.0\.0\.1|0\.0\.0\.0|hub\.example\.com|hub):(78\d\d)", lambda it: self.at(it[1]), text)

    def start(self, script, home=7801, folder="."):
        """Starts a script on a machine whose own node has the port `home`."""
        lines, started = [], []
        for line in self.localise(script).replace("\\\n", "").splitlines():
            # A busy machine may take longer to start a node than the manual allows.
            waits = "".join(f"until postroad status --node {it} &>/dev/null; do sleep 0.1; done; " for it in started)
            line = re.sub(r"\bsleep \d+", waits + r"\g<0>", line)
            if "postroad serve " in line:
                given = re.search(r"--listen (\S+)", line)
                started.append(given[1] if given else self.at(home))
                line = line.replace("postroad serve ", f"postroad serve --http off --set listen={started[-1]} ")
            lines.append(line)
        (self.folder / folder).mkdir(exist_ok=True)
        output = self.folder / f"output{len(self.groups)}"
        with output.open("w") as file:
            process = subprocess.Popen(
                ["bash", "-euo", "pipefail", "-c", "\n".join(lines)],
                cwd=self.folder / folder,
                env=self.environment | {"POSTROAD_NODE": self.at(home)},
                stdin=subprocess.DEVNULL,
                stdout=file,
                start_new_session=True,
            )
        self.groups.append(process)
        return process, output

    def run(self, script, home=7801, folder=".", status=0):
        """Returns what the script printed. What it started in the background goes on."""
        process, output = self.start(script, home, folder)
        assert process.wait(timeout=2 * PATIENCE) == status, output.read_text()
        return output.read_text()

    def json(self, arguments, home=7801):
        return json.loads(self.run(f"postroad {arguments} --json", home))

    def serve(self, flags, home=7801, folder="."):
        self.run(f"postroad serve {flags} &\nsleep 0", home, folder)

    def close(self):
        for process in self.groups:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        self.groups.clear()
