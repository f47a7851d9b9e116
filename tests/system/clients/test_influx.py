"""InfluxDB's official clients against a node."""

import json

import influxdb
import pytest
from influxdb.exceptions import InfluxDBClientError
from influxdb_client import InfluxDBClient, Point, WritePrecision
from influxdb_client.client.write_api import SYNCHRONOUS
from influxdb_client.rest import ApiException


def samples(node):
    rows = map(json.loads, node.run("history", "export", "--json").splitlines())
    return [(row["point"], row["time"], row["value"]) for row in rows]


@pytest.mark.parametrize("gzip", [False, True])
def test_version_2_writes_every_type_and_precision(node, gzip):
    with InfluxDBClient(f"http://{node.http}", token="unneeded", org="o", enable_gzip=gzip) as client:
        assert client.ping() and client.version() == "1.8.10"
        write = client.write_api(write_options=SYNCHRONOUS).write
        point = Point("pump house").tag("z", "1").tag("a", "x,y").time(1_700_000_000, WritePrecision.S)
        write("b", record=point.field("f", 1.5).field("i", -2).field("on", True).field("s", 'say "a\nb"'))
        write("b", record="m v=1 1700000000123", write_precision=WritePrecision.MS)
        with pytest.raises(ApiException) as refusal:
            write("b", record=["kept v=1 1700000000000000000", "m v="])
    assert refusal.value.status == 400 and "line 2" in refusal.value.message
    series = r"pump\ house,a=x\,y,z=1"
    time = "2023-11-14T22:13:20Z"
    fields = {"f": 1.5, "i": -2, "on": True, "s": 'say "a\nb"'}
    expected = [(f"{series} {name}", time, value) for name, value in fields.items()]
    assert samples(node) == [("kept v", time, 1), ("m v", "2023-11-14T22:13:20.123Z", 1), *expected]


def test_version_2_writes_batches_over_tls_as_a_user(node):
    writer = node.run("user", "create", "write", "--allow", "history:write").strip()
    reader = node.run("user", "create", "read", "--allow", "history:read").strip()
    settings = {"url": f"https://{node.http}", "org": "o", "ssl_ca_cert": str(node.folder / "tls.crt")}
    with InfluxDBClient(token=writer, **settings) as client, client.write_api() as batches:
        batches.write("b", record=[f"m v={number}i {number}" for number in range(5000)])
    assert [value for _, _, value in samples(node)] == list(range(5000))
    for token, status in [(reader, 403), (writer[:-9] + ".", 401)]:
        with InfluxDBClient(token=token, **settings) as client, pytest.raises(ApiException) as refusal:
            client.write_api(write_options=SYNCHRONOUS).write("b", record="m v=1")
        assert refusal.value.status == status


def test_version_1_creates_its_database_and_writes(node):
    host, port = node.http.split(":")
    client = influxdb.InfluxDBClient(host, port, database="telegraf", gzip=True)
    assert client.ping() == "1.8.10"
    client.create_database("telegraf")
    client.write_points([{"measurement": "m", "fields": {"v": 2.5}, "time": 2}], time_precision="h")
    with pytest.raises(InfluxDBClientError, match="partial write"):
        client.write_points(["m v=3 1", "nonsense"], protocol="line", time_precision="m")
    assert samples(node) == [("m v", "1970-01-01T00:01:00Z", 3), ("m v", "1970-01-01T02:00:00Z", 2.5)]
