// One message: a line that opens to show its properties and its body.

import { h } from "./dom.js";
import { bytes, capital, count, cut, dump, duration, moment } from "./format.js";
import { badge, button, facts } from "./parts.js";

/** @typedef {import("./dom.js").Child} Child */

const [TEXT_SHOWN, BYTES_SHOWN, PREVIEW_SHOWN] = [4096, 1024, 120];

/**
 * @param {any} message
 * @returns {Blob}
 */
function bodyOf({ body, body_hex: hex }) {
  const byte = (_, at) => parseInt(hex.slice(2 * at, 2 * at + 2), 16);
  return new Blob([body ?? new Uint8Array(hex.length / 2).map(byte)], { type: "application/octet-stream" });
}

/** @param {any} message */
function save(message) {
  const href = URL.createObjectURL(bodyOf(message));
  Object.assign(document.createElement("a"), { href, download: `${message.id}.bin` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/**
 * Adds what is costly to work out at each refresh.
 * @param {any} message
 * @returns {any}
 */
export function prepare(message) {
  const { body, body_hex: hex } = message;
  if (hex === undefined) {
    const [size, isCut] = [bodyOf(message).size, body.length > TEXT_SHOWN];
    return { ...message, size, isCut, shown: body.slice(0, TEXT_SHOWN), preview: cut(body, PREVIEW_SHOWN) };
  }
  const [size, shown] = [hex.length / 2, dump(hex.slice(0, 2 * BYTES_SHOWN))];
  return { ...message, size, isCut: size > BYTES_SHOWN, shown, preview: cut(hex, 32).replace(/\w\w(?=\w)/g, "$& ") };
}

/**
 * @param {any} it A prepared message.
 * @param {Child} action
 * @param {(isOpen: boolean) => void} ontoggle
 * @returns {Child}
 */
export function messageItem(it, action, ontoggle) {
  const headers = Object.entries(it.headers).flatMap(([name, values]) => [values].flat().map((value) => [name, value || " "]));
  const route = it.reason ? `to ${it.destination}` : `from ${it.sender}`;
  return h("li", { key: it.key },
    h("details", { ontoggle: (event) => ontoggle(event.target.open) },
      h("summary", null,
        h("span.what", null,
          it.label && h("b", null, it.label),
          h("code", null, it.preview || "(empty)"),
          it.reason && h("span.reason", null, capital(it.reason))),
        it.hasLeft ? badge("idle", "No longer here") : !it.available && badge("idle", "Out"),
        h("span.meta", null, `${route} · ${bytes(it.size)}`, h("small", null, moment(it.arrived ?? it.sent)))),
      facts([
        ["Id", it.id],
        ["Sender", it.sender],
        ["Destination", it.destination],
        ["Sent", it.sent && moment(it.sent)],
        ["Priority", it.priority],
        ["Deliveries", count(it.deliveries)],
        ["Expires in", it.ttl_ms !== null && duration(it.ttl_ms)],
        ["Correlation id", it.correlation_id],
        ["Reply to", it.reply_to],
        ["Notice", it.notice],
        ["Express", it.express && "Yes"],
        ["May be a repeat", it.may_be_repeat && "Yes"],
      ]),
      headers.length > 0 && [h("h3", null, "Headers"), facts(headers)],
      h("div", { key: "body" },
        h("h3", null, it.body_hex === undefined ? "Body" : "Body, in hexadecimal"),
        h("pre", { tabindex: 0 }, it.shown),
        h("p.tools", null, button("Save the body", () => save(it)), it.isCut && `Only the beginning of ${bytes(it.size)} is shown.`))),
    action);
}
