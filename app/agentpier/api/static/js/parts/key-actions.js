// Making, editing, rotating and revoking a key. Each gives null if the user thinks better of it.

import { get, saveKey, send } from "../api.js";
import { h } from "../dom.js";
import { moment } from "../format.js";
import { randomHex } from "../random.js";
import { session } from "../session.js";
import { choice, field } from "./controls.js";
import { copyable } from "./copy.js";
import { ask } from "./dialog.js";
import { keyForm } from "./key-form.js";
import { prose } from "./widgets.js";

const OVERLAPS = { 0: "At once", 3600: "In an hour", 86400: "In a day", 604800: "In a week" };

export const pathOf = (name) => `keys/${encodeURIComponent(name)}`;

export async function makeKey() {
  if (session.rights?.is_open && !(await makeAdminKey())) return null;
  const { body, changes } = keyForm();
  const name = h("input", { name: "name", required: true, maxlength: 64, spellcheck: "false" });
  const key = await ask({
    title: "New key",
    body: [field("Name", name, "A person or a program. Letters, digits and `_.@+-`."), body],
    action: "Make key",
    submit: () => send("POST", "keys", { name: name.value.trim(), ...changes() }),
  });
  const renamed = key?.id !== key?.name;
  const note = renamed && `An earlier key had this name, so its runs are listed as \`${key.id}\`.`;
  return key && showSecret(`The secret of ${key.name}`, key.key, note);
}

export function editKey(key) {
  const { body, changes } = keyForm(key);
  const submit = () => !Object.keys(changes()).length || send("PATCH", pathOf(key.name), changes());
  return ask({ title: `Edit ${key.name}`, body, action: "Save", submit });
}

export async function rotateKey({ name }) {
  const overlap = choice({ name: "overlap_seconds" }, OVERLAPS, "3600");
  const key = await ask({
    title: `Rotate ${name}`,
    body: [
      h("p", "The key gets a new secret, and keeps its limits, spend and runs."),
      field("The old secret stops working", overlap, "If it has leaked, choose “At once”."),
    ],
    action: "Rotate key",
    submit: () => send("POST", `${pathOf(name)}/rotate`, { overlap_seconds: +overlap.value }),
  });
  if (!key) return null;
  const end = key.old_key_expires_at;
  const note = end ? `The old one works until ${moment(end)}.` : "The old one no longer works.";
  return showSecret(`The new secret of ${name}`, key.key, note);
}

export function revokeKey({ name, status }) {
  const text =
    status === "displaced"
      ? "This revokes the stored key for good. The config's key of the same name stays."
      : "It stops working at once. Its runs are ended and its sign-ins are revoked. " +
        "This cannot be undone.";
  return ask({
    title: `Revoke ${name}?`,
    body: h("p", text),
    action: "Revoke key",
    tone: "danger",
    submit: () => send("DELETE", pathOf(name)),
  });
}

/** This tab holds the key before the server wants it, so it is never locked out. */
async function makeAdminKey() {
  const key = randomHex(24);
  const text =
    "This server is open, and a client key alone would lock you out. An admin key is saved in " +
    "its `.env` as `AP_API_KEY`. From then on every request needs a key, so programs that use " +
    "this server now must be given one.";
  async function submit() {
    const { directory } = await get("runtime");
    saveKey(key);
    return send("POST", "admin-key", { key, directory }).catch((error) => {
      if (error.status) saveKey(null); // With no answer at all, it may have been saved.
      throw error;
    });
  }
  const title = "First, an admin key";
  const made = await ask({ title, body: h("p", prose(text)), action: "Make admin key", submit });
  if (!made) return null;
  session.rights.is_open = false;
  return showSecret("Your admin key", key, `This tab uses it now. It is in \`${made.saved_in}\`.`);
}

function showSecret(title, secret, note) {
  const body = [
    h("p", h("b", "Copy it now. It is not shown again."), note && [" ", prose(note)]),
    copyable(secret),
  ];
  return ask({ title, body, action: "Done", isFinal: true });
}
