"""The manual's examples that need PostgreSQL, NATS, OpenLDAP or a device."""

import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from manual import ROOT, eventually, example, free_port, replaced


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def postgres(shell):
    """A server that has a certificate for localhost. Gives its port, that certificate, and a way to run SQL."""
    folder = Path(tempfile.mkdtemp())
    port = free_port()
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    # PostgreSQL will not run as root.
    user = "nobody" if os.geteuid() == 0 else None
    if user:
        shutil.chown(folder, user)

    def run(*command):
        subprocess.run(command, check=True, cwd=folder, user=user, stdout=subprocess.DEVNULL)

    def sql(text, database="postgres"):
        command = [programs / "psql", "-XAtq", "-vON_ERROR_STOP=1", f"postgres://admin@127.0.0.1:{port}/{database}"]
        return subprocess.run(command, input=text, check=True, stdout=subprocess.PIPE, text=True).stdout

    run(programs / "initdb", "--no-sync", "--encoding=UTF8", "--no-locale", "--username=admin", "data")
    names = "-subj /CN=localhost -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE"
    run(*f"openssl req -x509 -newkey rsa:2048 -nodes -keyout data/server.key -out data/server.crt {names}".split())
    (folder / "data/pg_hba.conf").write_text("host all admin 127.0.0.1/32 trust\nhostssl all all all scram-sha-256\n")
    run(programs / "pg_ctl", "start", "-D", "data", "-l", "log", "-o", f"-l -h 127.0.0.1 -k '' -p {port}")
    yield port, folder / "data/server.crt", sql
    run(programs / "pg_ctl", "stop", "-D", "data", "-m", "immediate")
    shutil.rmtree(folder)


ROLES = example("postgresql.md", "CREATE DATABASE history")
READER = example("postgresql.md", "CREATE USER grafana")
SECOND_HUB = example("postgresql.md", "CREATE USER hub2")
URL = example("postgresql.md", "HISTORY_DATABASE =")
GRAFANA = example("postgresql.md", "$__timeFilter")


def test_two_hubs_keep_history_in_postgresql_where_grafana_can_only_read_it(shell, postgres):
    port, certificate, sql = postgres
    sql(ROLES)
    url = replaced(URL, ("db.example.com", f"localhost:{port}"), ("/etc/postroad/ca.pem", certificate))
    (shell.folder / "node.toml").write_text(url)
    shell.serve("--dir node --name FIELD.WELL7 --config node.toml")
    shell.run(r"printf 'time,pressure,flow\n2024-05-31 12:00:00,38.25,1\n' | postroad history import -")
    assert "38.25" in shell.run("postroad history export") and not (shell.folder / "node/history.db").exists()
    query = replaced(GRAFANA, ("$__timeFilter(time)", "time BETWEEN '2024-05-31Z' AND '2024-06-01Z'"))
    sql(READER + SECOND_HUB, "history")
    (shell.folder / "second.toml").write_text(replaced(url, ("//hub:", "//hub2:")))
    shell.serve("--dir second --name HQ.HUB2 --config second.toml", 7811)
    shell.run(r"printf 'time,level\n2024-05-31 12:00:00,7.5\n' | postroad history import -", 7811)
    assert "7.5" in shell.run("postroad history export", 7811)
    assert sql(f"SET ROLE grafana; SET TIME ZONE 'UTC'; {query}", "history") == "2024-05-31 12:00:00+00|38.25\n"
    with pytest.raises(subprocess.CalledProcessError):
        sql("SET ROLE grafana; DELETE FROM postroad.samples", "history")


def ask_nats(port, subject, body=""):
    """Publishes, and returns the JSON that answers, or nothing if the servers are not ready to."""
    with socket.create_connection(("127.0.0.1", port), timeout=5) as server:
        server.sendall(f"CONNECT {{}}\r\nSUB answer 1\r\nPUB {subject} answer {len(body)}\r\n{body}\r\n".encode())
        try:
            answer = next(json.loads(line) for line in server.makefile("rb") if line.startswith(b"{"))
        except TimeoutError:
            return None
    return None if "error" in answer else answer


STREAM = example("nats.md", "nats stream add")
BRIDGES = example("nats.md", "[[to_nats]]")


def test_readings_go_to_a_stream_and_commands_come_from_one(shell):
    ports = {name: free_port() for name in ("one", "two", "three")}
    routes = [free_port() for _ in range(3)]
    urls = ",".join(f"nats://127.0.0.1:{route}" for route in routes)
    for (name, port), route in zip(ports.items(), routes, strict=True):
        cluster = f"--cluster_name centre --cluster nats://127.0.0.1:{route} --routes {urls}"
        shell.start(f"nats-server -a 127.0.0.1 -p {port} -n {name} -js -sd {name} -l {name}.log {cluster}")
    eventually(lambda: all(map(listens, ports.values())))
    (shell.folder / "node.toml").write_text(
        replaced(BRIDGES, *((f"{name}:4222", f"127.0.0.1:{port}") for name, port in ports.items()))
    )
    shell.serve("--name HQ.HUB --config node.toml")

    # Debian has no `nats` command, so this sends the server the request that those flags stand for.
    create, add = STREAM.splitlines()
    shell.run(create)
    flags = re.fullmatch(
        r"nats stream add (\w+) --subjects '(.*)' --replicas (\d) --dupe-window 1h --discard (\w+)", add
    )
    for name, subjects in ((flags[1], flags[2]), ("COMMANDS", "commands.>")):
        settings = {"name": name, "subjects": [subjects], "num_replicas": int(flags[3]), "discard": flags[4]}
        request = (f"$JS.API.STREAM.CREATE.{name}", json.dumps(settings | {"duplicate_window": 3600 * 10**9}))
        eventually(lambda request=request: ask_nats(ports["one"], *request))

    shell.run("postroad send readings 38.25")
    stored = eventually(lambda: ask_nats(ports["one"], f"$JS.API.STREAM.MSG.GET.{flags[1]}", '{"seq": 1}'))
    assert (stored["message"]["subject"], stored["message"]["data"]) == ("readings.north", "MzguMjU=")
    eventually(lambda: ask_nats(ports["one"], "commands.well7", "open valve 3"))
    eventually(lambda: "open valve 3" in shell.run("postroad browse FIELD.WELL7/commands || true"))


LDAP = example("directory.md", "ldap-schema")
SLAPD = """dn: cn=config
objectClass: olcGlobal
cn: config

dn: cn=module,cn=config
objectClass: olcModuleList
olcModuleLoad: back_mdb

dn: cn=schema,cn=config
objectClass: olcSchemaConfig
cn: schema

include: file:///etc/ldap/schema/core.ldif

dn: olcDatabase=config,cn=config
objectClass: olcDatabaseConfig
olcDatabase: config
olcRootDN: cn=config
olcRootPW: secret

dn: olcDatabase=mdb,cn=config
objectClass: olcMdbConfig
olcDatabase: mdb
olcSuffix: dc=example,dc=com
olcDbDirectory: data
olcRootDN: cn=bridge,dc=example,dc=com
olcRootPW: secret
"""
ORGANISATION = """dn: dc=example,dc=com
objectClass: dcObject
objectClass: organization
o: Example
dc: example

dn: ou=postroad,dc=example,dc=com
objectClass: organizationalUnit
ou: postroad
"""


def test_the_enterprise_and_then_a_site_move_to_ldap(shell):
    port = free_port()
    url = f"ldap://127.0.0.1:{port}"
    (shell.folder / "postroad-data").mkdir()
    for name, text in (("0.ldif", SLAPD), ("1.ldif", ORGANISATION), ("postroad-data/bridge.password", "secret")):
        (shell.folder / name).write_text(text)
    shell.run("mkdir config data; for at in 0 1; do slapadd -F config -n $at -l $at.ldif; done")
    shell.start(f"slapd -d 0 -F config -h {url}")
    eventually(lambda: listens(port))
    script = replaced(
        LDAP,
        ("sudo ldapadd -Y EXTERNAL -H ldapi:///", f"ldapadd -x -D cn=config -w secret -H {url}"),
        ("ldaps://ldap.example.com", url),
    )
    enterprise, site = script.rstrip().rsplit("\n", 1)
    shell.run(enterprise)
    pec = shell.json("status")["name"]
    shell.serve(f"--dir east --name EAST.PSC --role psc --controller {pec}=127.0.0.1:7801", 7811)
    shell.run("postroad queue create orders --public", 7811)
    eventually(lambda: "EAST.PSC" in shell.run("postroad directory list"))
    shell.run(site)
    search = f"ldapsearch -x -LLL -H {url} -b ou=postroad,dc=example,dc=com objectClass=postroadQueue"
    eventually(lambda: "orders" in shell.run(search))


APPLIANCE = example("appliances.md", "open valve 3")


def test_a_device_sends_readings_through_a_gateway_and_takes_a_command(shell):
    images = os.environ.get("POSTROAD_FIRMWARE", ROOT / "hosts/firmware/target/thumbv7em-none-eabihf/release")
    boot = re.search(r"qemu-system-arm[^|]*", example("appliances.md", "rustup target add"))[0]
    shell.start(f"image={images}/appliance\n{boot}")
    readings = [line for line in shell.run(APPLIANCE).splitlines() if "reading" in line and "created" not in line]
    numbers = [int(re.search(r"\d+", reading)[0]) for reading in readings]
    assert numbers == list(range(numbers[0], numbers[0] + 10))
    eventually(lambda: shell.json("queue show FIELD.WELL7/commands", 7811)["ledger"]["delivered"] == 1)
