"""Hubs are destroyed and restored among real nodes, and their sites make good or count what is missing."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fleet import Fleet, postroad
from manual import eventually

HUB = "HQ.HUB"
ORDERS = f"{HUB}/orders"
SITES = 20
FIRST_SECOND = 1_700_000_000
FORWARD = ("--forward", HUB)
REDIAL_SOON = ("--set", "RECONNECT_MAX=200ms")
KEEP_NOTHING = ("--set", "REPLAY_WINDOW=off")


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    fleet = Fleet(tmp_path)
    yield fleet
    fleet.close()


@pytest.fixture
def hub(fleet):
    hub = fleet.add(HUB).start()
    hub.run("queue", "create", "orders")
    return hub


@pytest.fixture
def standby(fleet):
    return fleet.add(HUB)


@pytest.fixture
def start_site(fleet, hub, standby):
    def start(*flags):
        site = fleet.add("SHOP.LEEDS").start(*REDIAL_SOON, *flags)
        site.pair_with(hub, standby)
        return site

    return start


def fail_over(hub, standby):
    hub.destroy()
    standby.restore(hub.backup)


def send_order(site, body):
    return json.loads(site.request(f"/v1/queues/{ORDERS}/messages", body.encode()))["id"]


def record_sample(site, number):
    site.request("/write?precision=s", f"till total={number}i {FIRST_SECOND + number}".encode())


def forward_samples(site, numbers, hub):
    for number in numbers:
        record_sample(site, number)
    site.run("history", "flush")
    site.wait_until_delivered(hub)


def samples(hub, site):
    return [sample["value"] for sample in hub.objects("history", "export", "--source", site.name)]


def bodies_and_flags(messages):
    return [(message["body"], message["may_be_repeat"]) for message in messages]


class Till:
    """Sends numbered orders and samples through a site, until it is closed."""

    def __init__(self, site):
        self.site = site
        self.ids = []
        self.closed = threading.Event()

    def trade(self):
        while not self.closed.wait(0.25):
            number = len(self.ids)
            record_sample(self.site, number)
            self.ids.append(send_order(self.site, str(number)))


def wait_for_more_orders(tills):
    goals = [(till, len(till.ids) + 3) for till in tills]
    eventually(lambda: all(len(till.ids) >= goal for till, goal in goals))


def flush_history(tills):
    for till in tills:
        till.site.run("history", "flush")


def lose_the_hub_while_tills_trade(hub, standby, tills):
    """Returns the orders that the old hub's consumer took, all of them after the last backup."""
    hub.back_up()
    wait_for_more_orders(tills)
    flush_history(tills)
    hub.back_up()
    wait_for_more_orders(tills)
    flush_history(tills)
    taken = hub.receive("orders", sum(len(till.ids) for till in tills))
    wait_for_more_orders(tills)
    hub.destroy()
    wait_for_more_orders(tills)
    standby.restore(hub.backup)
    eventually(standby.are_all_peers_up)
    wait_for_more_orders(tills)
    return taken


def test_twenty_sites_keep_sending_while_the_standby_takes_over_and_nothing_is_missing(fleet, hub, standby):
    sites = [fleet.add(f"SHOP.S{number}") for number in range(SITES)]
    tills = [Till(site) for site in sites]
    with ThreadPoolExecutor(SITES) as threads:
        list(threads.map(lambda site: site.start(*FORWARD).pair_with(hub, standby), sites))
        trading = [threads.submit(till.trade) for till in tills]
        try:
            taken = lose_the_hub_while_tills_trade(hub, standby, tills)
        finally:
            for till in tills:
                till.closed.set()
            for future in trading:
                future.result()
    flush_history(tills)
    for site in sites:
        site.wait_until_delivered(standby)

    received = standby.objects("receive", "orders", "--all")
    for till in tills:
        orders = [(int(order["body"]), order["id"]) for order in received if order["sender"] == till.site.name]
        assert orders == list(enumerate(till.ids)), till.site.name
    repeats = {order["id"] for order in received if order["may_be_repeat"]}
    assert {order["id"] for order in taken} <= repeats
    assert repeats.isdisjoint(till.ids[-1] for till in tills)

    eventually(lambda: len(standby.objects("history", "export")) >= len(received))
    for till in tills:
        assert samples(standby, till.site) == list(range(len(till.ids))), till.site.name
    for machine in [standby, *sites]:
        status = machine.status()
        assert (status["verdict"], status["problems"], status["warnings"]) == ("green", [], []), machine.name


def check_that_losses_are_counted(machine, peer, field, messages):
    loss = eventually(lambda: machine.peer(peer)[field])
    assert loss["messages"] == messages and loss["from_ms"] <= loss["to_ms"]
    assert machine.metric(f'postroad_peer_{field}_messages{{peer="{peer.name}"}}') == messages
    assert f"up to {messages}" in machine.run("status")
    health = machine.attempt("health")
    assert health.returncode == 1 and f"peer clear {peer.name}" in health.stdout + health.stderr


def test_what_a_site_did_not_keep_is_counted_until_it_is_cleared_and_can_be_sent_again(hub, standby, start_site):
    site = start_site(*KEEP_NOTHING)

    def send(number):
        site.run("send", ORDERS, f"order {number}", "--idempotency-key", f"key-{number}")
        site.wait_until_delivered(hub)

    send(1)
    hub.back_up()
    send(2)
    send(3)
    fail_over(hub, standby)
    for _ in range(2):
        check_that_losses_are_counted(site, standby, "lost", 2)
        check_that_losses_are_counted(standby, site, "missed", 2)
        site.restart()
        standby.restart()

    standby.run("peer", "clear", site.name)
    eventually(lambda: site.status()["verdict"] == standby.status()["verdict"] == "green")
    assert site.peer(standby)["lost"] is None and standby.peer(site)["missed"] is None
    send(2)
    send(3)
    send(3)
    assert standby.run("receive", "orders", "--all") == "order 1\norder 2\norder 3\n"


def test_a_loss_that_was_cleared_before_a_backup_is_not_counted_again(hub, standby, start_site):
    site = start_site(*KEEP_NOTHING)
    hub.back_up()
    send_order(site, "lost")
    site.wait_until_delivered(hub)
    fail_over(hub, standby)
    eventually(lambda: standby.peer(site)["missed"])
    standby.run("peer", "clear", site.name)
    eventually(lambda: site.peer(standby)["lost"] is None)

    standby.back_up()
    fail_over(standby, hub)
    send_order(site, "next")
    assert hub.run("receive", "orders") == "next\n"
    assert site.peer(hub)["lost"] is None and hub.peer(site)["missed"] is None


def lose_samples(hub, standby, site):
    """Has the site forward the samples 0 to 5, and the hub lose those from 3."""
    forward_samples(site, range(3), hub)
    hub.back_up()
    forward_samples(site, range(3, 6), hub)
    fail_over(hub, standby)


def test_history_that_was_not_kept_is_refilled_from_the_sites_database(hub, standby, start_site):
    site = start_site(*FORWARD, *KEEP_NOTHING)
    lose_samples(hub, standby, site)
    eventually(lambda: samples(standby, site) == list(range(6)))
    for machine in (standby, site):
        eventually(lambda machine=machine: machine.status()["verdict"] == "green")
        assert machine.run("history", "gaps") == "no gaps\n"


def test_history_that_is_nowhere_is_a_gap_at_both_ends(hub, standby, start_site):
    site = start_site(*FORWARD, *KEEP_NOTHING, "--set", "HISTORY_DATABASE=off")
    lose_samples(hub, standby, site)
    for machine in (standby, site):
        (gap,) = eventually(lambda machine=machine: machine.json("history", "gaps"))
        assert (gap["source"], gap["cause"]) == (site.name, "restored")
        # These are the times of the samples 3 and 5.
        assert gap["from"] <= "2023-11-14T22:13:23Z" and gap["to"] >= "2023-11-14T22:13:25Z"
    assert samples(standby, site) == [0, 1, 2]


def check_that_hub_stands_down(hub):
    for command in (["send", "orders", "local"], ["receive", "orders"]):
        refused = hub.attempt(*command)
        assert refused.returncode == 1 and "reinstate" in refused.stderr, refused
    assert hub.status()["verdict"] == "red" and hub.metric("postroad_superseded") == 1
    assert [order["body"] for order in hub.objects("browse", "orders")] == ["first"]
    before = hub.cpu_seconds()
    time.sleep(1)
    assert hub.cpu_seconds() - before < 0.2
    assert hub.process.poll() is None


def test_a_superseded_hub_takes_and_delivers_nothing_even_after_a_restart(hub, standby, start_site):
    site = start_site(*FORWARD)
    hub.back_up()
    send_order(site, "first")
    forward_samples(site, range(3), hub)
    hub.kill()
    standby.restore(hub.backup)
    assert bodies_and_flags(standby.receive("orders", 1)) == [("first", True)]

    hub.start()
    # A site stays with the standby, so it calls the old hub only when it has to dial again.
    site.restart()
    eventually(lambda: hub.status()["superseded"])
    check_that_hub_stands_down(hub)
    send_order(site, "second")
    assert standby.run("receive", "orders") == "second\n"

    site.kill()
    hub.restart()
    check_that_hub_stands_down(hub)
    hub.stop()
    postroad("verify", hub.folder)


def test_a_site_goes_back_to_the_old_hub_when_an_operator_accepts_it(hub, standby, start_site):
    site = start_site()
    hub.back_up()
    hub.kill()
    standby.restore(hub.backup)
    send_order(site, "first")
    site.wait_until_delivered(standby)
    standby.kill()
    site.run("peer", "accept", HUB)
    hub.start()
    assert bodies_and_flags(hub.receive("orders", 1)) == [("first", True)]


def test_a_hub_stays_reinstated_though_sites_were_calling_it_meanwhile(fleet, hub, standby):
    for number in range(5):
        fleet.add(f"SHOP.S{number}").start("--set", "RECONNECT_MAX=10ms").pair_with(hub, standby)
    # Not every round catches a call midway.
    for _ in range(5):
        hub.back_up()
        hub.kill()
        standby.restore(hub.backup)
        eventually(standby.are_all_peers_up)
        standby.destroy()
        hub.start()
        eventually(lambda: hub.status()["superseded"])
        hub.run("reinstate")
        eventually(lambda: hub.are_all_peers_up() or hub.status()["superseded"])
        assert not hub.status()["superseded"]


def test_a_backup_is_not_updated_from_the_hub_that_its_node_superseded(hub, standby):
    hub.back_up()
    standby.restore(hub.backup)
    standby.back_up()
    assert hub.attempt("backup", standby.backup, "--update").returncode == 1


def test_a_replay_that_is_asked_for_again_leaves_out_its_own_copies(hub, start_site):
    site = start_site()
    send_order(site, "first")
    for _ in range(2):
        site.wait_until_delivered(hub)
        assert site.json("peer", "replay", HUB, "--since", "1h")["queued"] == 1


def test_a_relay_replays_to_a_restored_hub_and_a_site_to_a_restored_relay(fleet, hub, standby, start_site):
    relay = start_site()
    site = fleet.add("SHOP.TILL")
    site.start("--peer", f"{relay.name}={relay.address}", "--route", f"*={relay.name}", *REDIAL_SOON)
    hub.run("peer", "allow", relay.name, "send:orders,relay:SHOP.*")
    hub.back_up()
    ids = [send_order(site, body) for body in ("first", "second")]
    hub.receive("orders", 2)
    fail_over(hub, standby)
    replayed = standby.receive("orders", 2)
    assert bodies_and_flags(replayed) == [("first", True), ("second", True)]
    assert [(order["id"], order["sender"]) for order in replayed] == [(ids[0], site.name), (ids[1], site.name)]

    relay.wait_until_delivered(standby)
    relay.back_up()
    relay.run("peer", "pause", HUB)
    stranded = send_order(site, "third")
    site.wait_until_delivered(relay)
    relay.destroy()
    relay.restore(relay.backup)
    (order,) = standby.receive("orders", 1)
    assert (order["id"], order["body"], order["may_be_repeat"]) == (stranded, "third", True)


def test_kept_files_are_explained_verified_and_replayed_after_a_restart(hub, standby, start_site, tmp_path):
    site = start_site()
    hub.back_up()
    # A message file holds 4 MiB, so these fill two.
    lines = "".join(letter * (1 << 20) + "\n" for letter in "abcdefgh")
    (tmp_path / "lines").write_text(lines)
    site.run("send", ORDERS, "--lines", tmp_path / "lines")
    site.wait_until_delivered(hub)
    eventually(lambda: site.status()["replay_bytes"] >= 8 << 20)
    site.stop()

    assert "kept in case a peer is restored" in postroad("inspect", site.folder)
    postroad("verify", site.folder)
    assert postroad("salvage", site.folder) == ""
    fail_over(hub, standby)
    site.start()
    assert standby.run("receive", "orders", "--count", "8") == lines


def test_salvage_without_tables_leaves_out_what_a_peer_has_acknowledged(hub, start_site):
    site = start_site()
    send_order(site, "delivered")
    site.wait_until_delivered(hub)
    site.run("peer", "pause", HUB)
    send_order(site, "waiting")
    site.stop()
    for checkpoint in (site.folder / "Storage").glob("MQInSeqs.*"):
        checkpoint.write_bytes(bytes(64))

    def salvaged(*flags):
        return [json.loads(line)["body"] for line in postroad("salvage", site.folder, *flags).splitlines()]

    assert salvaged() == ["waiting"]
    assert salvaged("--all") == ["delivered", "waiting"]
