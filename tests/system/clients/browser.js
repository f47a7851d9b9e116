// What the tests of the web console share. They run in headless Chromium, against real nodes:
//
//   POSTROAD=path/to/postroad node --test console*.test.js
//
// Every test also fails if the page asks another origin for anything, or logs an error. With
// SCREENSHOTS set to a folder, each leaves pictures of its pages there.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { after, before, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";

import { startNode } from "./node.js";

/** Only a test that is failing waits this long. */
const PATIENCE_MS = 30_000;
const FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync"];

let browser;
before(async () => {
  const executablePath = process.env.PATH.split(delimiter).map((it) => join(it, "chromium")).find(existsSync);
  assert.ok(executablePath, "chromium is not on PATH");
  browser = await chromium.launch({ executablePath, args: FLAGS });
});
after(() => browser?.close());

/**
 * Declares a test, whose body is given ways to start nodes and to open their consoles.
 * `open` takes the errors that the browser is expected to log.
 */
export function scenario(name, body, timezoneId = "UTC") {
  test(name, async () => {
    const [nodes, faults, context] = [[], [], await browser.newContext({ timezoneId })];
    context.setDefaultTimeout(PATIENCE_MS);
    const start = async (...args) => {
      nodes.push(await startNode(...args));
      return nodes.at(-1);
    };
    const open = async ({ http }, path = "", expected = null) => {
      const page = await context.newPage();
      page.on("request", (it) => new URL(it.url()).origin === `http://${http}` || faults.push(`asked for ${it.url()}`));
      page.on("console", (it) => it.type() !== "error" || expected?.test(it.text()) || faults.push(it.text()));
      page.on("pageerror", (error) => faults.push(error.stack));
      await page.goto(`http://${http}/#/${path}`);
      return page;
    };
    try {
      await body({ start, open });
      await Promise.all(context.pages().map((page) => shoot(page, name)));
      assert.deepEqual(faults, []);
    } finally {
      await context.close();
      await Promise.all(nodes.map((it) => it.stop()));
    }
  });
}

export async function call(node, method, path, body) {
  const response = await fetch(`http://${node.http}${path}`, { method, body });
  const text = await response.text();
  assert.ok(response.ok, `${path}: ${text}`);
  return text && JSON.parse(text);
}

export async function until(what, check) {
  for (const end = Date.now() + PATIENCE_MS; !(await check()); await sleep(50)) assert.ok(Date.now() < end, `never ${what}`);
}

export const see = (within, text) => within.getByText(text).first().waitFor();
export const press = (within, name) => within.getByRole("button", { name, exact: true }).click();
export const follow = (within, name) => within.getByRole("link", { name }).first().click();
export const row = (page, text) => page.getByRole("row").filter({ hasText: text });
export const lines = (count, line) => Array.from({ length: count }, (_, at) => line(at)).join("\n");

/** Waits until the page has drawn a status that it asked for after this call. */
export async function refreshed(page) {
  for (let turn = 0; turn < 2; turn++) await page.waitForRequest("**/v1/status");
}

let shots = 0;

export async function shoot(page, name) {
  const folder = process.env.SCREENSHOTS;
  if (folder) await page.screenshot({ path: join(folder, `${name.replace(/\W+/g, "-").slice(0, 40)}-${++shots}.png`), fullPage: true });
}
