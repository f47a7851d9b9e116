"""stomp.py against a node."""

import queue
import ssl
import subprocess
import sys

import pytest
import stomp

from manual import eventually


class Inbox(stomp.ConnectionListener):
    def __init__(self):
        self.messages = queue.Queue()
        self.receipts = queue.Queue()
        self.beats = queue.Queue()

    def on_message(self, frame):
        self.messages.put(frame)

    def on_receipt(self, frame):
        self.receipts.put(frame.headers["receipt-id"])

    def on_heartbeat(self):
        self.beats.put(None)


def connect(node, kind=stomp.Connection12, token=None, **options):
    host, port = node.stomp.split(":")
    connection = kind([(host, int(port))], auto_decode=False, **options)
    inbox = Inbox()
    connection.set_listener("inbox", inbox)
    if token:
        connection.set_ssl([(host, int(port))], ca_certs=node.folder / "tls.crt", ssl_version=ssl.PROTOCOL_TLS_CLIENT)
    connection.connect("anyone", token or "guest", wait=True)
    return connection, inbox


@pytest.mark.parametrize("kind", [stomp.Connection12, stomp.Connection11])
def test_a_client_sends_nacks_and_acks_in_a_transaction(node, kind):
    node.run("queue", "create", "orders")
    connection, inbox = connect(node, kind, heartbeats=(5000, 1000))
    body = b"\0\xff\n\n"
    headers = {"label": "a:b\nc", "till": "7", "idempotency-key": "k"}
    for receipt in ("first", "again"):
        connection.send("/queue/orders", body, headers=dict(headers), receipt=receipt)
        assert inbox.receipts.get(timeout=60) == receipt
    connection.subscribe("/queue/orders", id="s", ack="client-individual")

    def ack_arguments(frame):
        return [frame.headers["ack"]] if kind is stomp.Connection12 else [frame.headers["message-id"], "s"]

    first = inbox.messages.get(timeout=60)
    assert (first.body, first.headers["label"], first.headers["till"]) == (body, "a:b\nc", "7")
    connection.nack(*ack_arguments(first))
    second = inbox.messages.get(timeout=60)
    assert (second.headers["message-id"], second.headers["redelivered"]) == (first.headers["message-id"], "true")
    transaction = connection.begin()
    connection.ack(*ack_arguments(second), transaction=transaction)
    connection.send("/queue/FIELD.WELL7/invoices", "one", transaction=transaction)
    connection.commit(transaction, receipt="done")
    assert inbox.receipts.get(timeout=60) == "done"
    assert [node.json("queue", "show", name)["messages"] for name in ("orders", "FIELD.WELL7/invoices")] == [0, 1]
    inbox.beats.get(timeout=60)
    connection.disconnect()


def test_over_tls_a_token_is_the_passcode(node):
    node.run("queue", "create", "orders")
    node.run("send", "orders", "hello")
    token = node.run("user", "create", "ada", "--allow", "receive:orders").strip()
    connection, inbox = connect(node, token=token)
    connection.subscribe("/queue/orders", id="s")
    assert inbox.messages.get(timeout=60).body == b"hello"
    node.wait_until_empty("orders")
    node.run("user", "delete", "ada")
    with pytest.raises(stomp.exception.ConnectFailedException):
        connect(node, token=token)


def test_text_and_bytes_arrive_whole_with_and_without_a_length(node):
    node.run("queue", "create", "orders")
    texts = ["\n\nafter empty lines é\n", "", "content-length:3\n\n" + "long " * 20_000]
    for text in texts:
        node.run("send", "orders", text)
    connection, inbox = connect(node)
    for body in (b"\0\xff", b"sent as bytes"):
        connection.send("/queue/orders", body)
    connection.subscribe("/queue/orders", id="s", ack="client")
    frames = [inbox.messages.get(timeout=60) for _ in range(5)]
    assert [frame.body for frame in frames] == [*(text.encode() for text in texts), b"\0\xff", b"sent as bytes"]
    assert ["content-length" in frame.headers for frame in frames] == [False, False, False, True, True]


SUBSCRIBER = """
import os, queue, ssl, sys, stomp
port, certificate, ending = sys.argv[1:]
frames = queue.Queue()
listener = stomp.ConnectionListener()
listener.on_message = frames.put
connection = stomp.Connection12([("127.0.0.1", int(port))])
if certificate:
    connection.set_ssl([("127.0.0.1", int(port))], ca_certs=certificate, ssl_version=ssl.PROTOCOL_TLS_CLIENT)
connection.set_listener("frames", listener)
connection.connect(wait=True)
connection.subscribe("/queue/orders", id="s")
frames.get()
exec(ending)
"""


@pytest.mark.parametrize("tls", [False, True])
def test_only_an_auto_subscriber_that_does_not_disconnect_leaves_a_dead_letter(node, tls):
    node.run("queue", "create", "orders")
    # Without a receipt to wait for, stomp.py may exit before it has even sent its DISCONNECT.
    endings = ["connection.disconnect(receipt='r')", "os._exit(0)"]
    for ending in endings:
        node.run("send", "orders", ending)
        arguments = [node.stomp.split(":")[1], node.folder / "tls.crt" if tls else "", ending]
        subprocess.run([sys.executable, "-c", SUBSCRIBER, *arguments], check=True, timeout=120)
    eventually(lambda: endings[-1] in node.run("browse", "system$;deadletter"))
    assert node.run("receive", "system$;deadletter", "--all") == endings[-1] + "\n"
