// mqtt.js, and Eclipse Tahu's library for Sparkplug, against a node.

import assert from "node:assert/strict";
import { on, once } from "node:events";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import mqtt from "mqtt";
import sparkplug from "sparkplug-client";

import { startNode } from "./node.js";

const options = { timeout: 120_000 };

test("mqtt.js takes up its session after a crash, with aliases and a small window", options, async (t) => {
  const node = await startNode("HQ.HUB");
  t.after(() => node.stop());
  const connect = (clientId, more = {}) => {
    const properties = { sessionExpiryInterval: 600, receiveMaximum: 3, topicAliasMaximum: 2 };
    const client = mqtt.connect(`mqtt://${node.mqtt}`, { clientId, protocolVersion: 5, clean: false, properties, ...more });
    t.after(() => client.end(true));
    return client;
  };
  const away = connect("panel");
  await away.subscribeAsync("plant/+", { qos: 2 });
  await away.endAsync();
  const sensor = connect("sensor", { autoAssignTopicAlias: true, reconnectPeriod: 0 });
  await once(sensor, "connect");
  const sent = Array.from({ length: 300 }, (_, at) => [`plant/${at % 3}`, `reading ${at} é`]);
  await Promise.all(sent.map(([topic, body], at) => sensor.publishAsync(topic, body, { qos: 1 + (Math.floor(at / 150) % 2) })));
  await sensor.endAsync();
  await node.crash();

  const received = [];
  for await (const [topic, body] of on(connect("panel"), "message")) {
    if (received.push([topic, body.toString()]) === sent.length) break;
  }
  assert.deepEqual(received, sent);
});

test("an edge node's aliases outlive a crash, its quality is kept, and a gap gets a rebirth", options, async (t) => {
  const rule = ["history=sparkplug", "primary_host=historian"].flatMap((key) => ["--set", `topics.spBv1.0/#.${key}`]);
  const node = await startNode("FIELD.WELL7", rule);
  t.after(() => node.stop());
  const state = JSON.parse(await node.run(["subscribe", "spBv1.0/STATE/historian", "--count", "1"]));
  assert.equal(state.online, true);

  const names = { groupId: "field", edgeNode: "rtu", clientId: "rtu", username: "admin", password: "changeme" };
  const edge = sparkplug.newClient({ serverUrl: `mqtt://${node.mqtt}`, mqttOptions: { reconnectPeriod: 50 }, ...names });
  t.after(() => edge.client.end(true));
  const start = Date.UTC(2026, 2, 1);
  const samples = async (count) => {
    for (;;) {
      const lines = (await node.run(["history", "export", "--json"])).split("\n").filter(Boolean);
      if (lines.length >= count) return lines.map((line) => JSON.parse(line));
      await sleep(100);
    }
  };
  const depth = (second, value, quality) => ({
    timestamp: start + 1000 * second,
    metrics: [{ alias: 1, type: "Int16", value, properties: { Quality: { type: "Int32", value: quality } } }],
  });
  await once(edge, "birth");
  edge.publishNodeBirth({ timestamp: start, metrics: [{ name: "Node Control/Rebirth", type: "Boolean", value: false }] });
  edge.publishDeviceBirth("pump", { timestamp: start, metrics: [{ name: "depth", alias: 1, type: "Int16", value: -2 }] });
  await samples(1);

  // A real edge node would send its births again here. This one does not, as if the node were behind a bridge.
  await Promise.all([once(edge, "birth"), node.crash()]);
  edge.publishDeviceData("pump", depth(1, -3, 192));
  edge.publishDeviceData("pump", depth(2, -4, 0), { compress: true });
  edge.publishDeviceData("pump", depth(3, -5, 192), { compress: true, algorithm: "GZIP" });
  const shown = (await samples(4)).map(({ point, value, quality }) => [point, value, quality]);
  const expected = [[-2, 0], [-3, 0], [-4, 0x80000000], [-5, 0]];
  assert.deepEqual(shown, expected.map((rest) => ["field/rtu/pump/depth", ...rest]));
  assert.equal(JSON.parse(await node.run(["status", "--json"])).topics.rebirths, 0);

  edge.incrementSeqNum();
  edge.publishDeviceData("pump", depth(4, -6, 192));
  const [command] = await once(edge, "ncmd");
  assert.deepEqual(command.metrics.map(({ name, value }) => [name, value]), [["Node Control/Rebirth", true]]);
});
