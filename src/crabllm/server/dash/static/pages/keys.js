import { ask } from "../lib/api.js";
import { dialog, field } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { names } from "../lib/format.js";
import { limitFields, limitsIn, rate } from "../lib/limits.js";
import { paged, searchBox } from "../lib/paging.js";
import { budget, button, card, copyable, empty, heading, notice, table, tag } from "../lib/parts.js";

const LOCKS = "Once there is a key, every app needs one, for good. Apps that now use none will stop working.";
let view;

function draw() {
  const search = searchBox("Find a key", () => view.restart());
  view = paged((cursor) => ask("keys", { text: search.value.trim(), cursor }), (page) => show(page, search.value.trim()));
  return [heading("Keys", "Give each app its own, to see and limit what it spends.", search, button("Create a key", create, ".primary")), view];
}

function show({ rows: keys, budgets, expired, people }, wanted) {
  if (!keys.length && wanted) return card(null, h("p.soft", "No key has that in its name."));
  if (!keys.length) return card(null, empty("No keys", "A key has its own models, rate limit and budget."));
  const spending = new Map(budgets.map((each) => [each.key, each]));
  const persons = new Map(Object.entries(people));
  const actions = (key) => [button("Edit", () => edit(key, view), ".quiet"), button("Rotate", () => rotate(key), ".quiet"), button("Delete", () => remove(key), ".quiet")];
  return card(
    null,
    table(keys, (key) => key.name, [
      ["Name", (key) => [key.name, key.key_prefix && h("p.soft", h("code", `${key.key_prefix}…`)), standing(key, expired.includes(key.name), persons.get(key.name))], ".lead"],
      ["Models", (key) => listed(key.models)],
      ["Goes to", reach],
      ["Rate", (key) => rate(key, "Usual")],
      ["Budget", ({ name }) => (spending.has(name) ? budget("", spending.get(name)) : h("span.soft", "None")), ".wide"],
      ["", (key) => h(".row.end", key.source === "config" ? fixed() : actions(key)), ".actions"],
    ]),
  );
}

const standing = ({ team, expires, disabled }, isExpired, person) => [
  person && h("p.soft.small", `Talks to the agent as ${person}`),
  team && h("p.soft.small", `Team ${team}`),
  expires && h("p.soft.small", `Until ${expires}`),
  isExpired && h("p", tag("Expired", "warn")),
  disabled && h("p", tag("Disabled", "warn")),
];

const isAll = (patterns) => patterns.join() === "*";
const listed = (patterns) => (isAll(patterns) ? "All" : patterns.join(", ") || "None");
export const fixed = () => h("span.soft.small.fixed", "Set in the config file");

export function reach({ providers, local_only }) {
  if (isAll(providers)) return local_only ? "This machine only" : "Any provider";
  return listed(providers) + (local_only ? ", on this machine" : "");
}

function fields(key) {
  const { models = ["*"], providers = ["*"], local_only = false, team, tags = [], expires, disabled = false } = key;
  const places = { false: "Any machine", true: "This machine only" };
  const patterns = (values) => ({ value: values.join(", "), required: true });
  return [
    field("models", "Models", { ...patterns(models), hint: "With commas between them. A * stands for anything." }),
    field("providers", "Providers", patterns(providers)),
    field("local_only", "Requests may go to", { options: places, value: local_only }),
    limitFields(key),
    field("team", "Team", { value: team }),
    field("tags", "Tags for all its calls", { value: tags.join(", ") }),
    field("expires", "Expires", { value: expires, hint: "Such as 2027-06-30 or 2027-06-30T17:00, in UTC. Empty means never." }),
    field("disabled", "State", { options: { false: "Enabled", true: "Disabled" }, value: disabled }),
  ];
}

const rights = (values) => ({
  models: names(values.models),
  providers: names(values.providers),
  local_only: values.local_only === "true",
  ...limitsIn(values),
  team: values.team.trim(),
  tags: names(values.tags),
  expires: values.expires.trim() || null,
  disabled: values.disabled === "true",
});

async function create() {
  const { needs_key, open } = await ask("about");
  const content = [!needs_key && !open && notice(LOCKS), field("name", "Name", { required: true, placeholder: "cursor" }), fields({})];
  content.push(field("key_hash", "SHA-256 hash of an existing key", { hint: "Leave it empty to make a new secret." }));
  dialog("Create a key", content, "Create", async (values) => {
    await reveal(await ask("keys/create", { name: values.name.trim(), key_hash: values.key_hash.trim() || null, ...rights(values) }));
  });
}

async function reveal({ name, key }) {
  if (key) dialog(`The key for ${name}`, [h("p", "Copy it now. It is not shown again."), copyable(key)], "Done");
  await view.refresh();
}

function rotate({ name }) {
  const options = { 0: "Not at all", 3600: "For an hour", 86400: "For a day", 604800: "For a week" };
  const content = [h("p", "It gets a new secret, and keeps its rights and its spending."), field("grace", "The old secret works", { options, value: 3600 })];
  dialog(`Rotate ${name}?`, content, "Rotate", ({ grace }) => ask("keys/rotate", { name, grace_seconds: Number(grace) }).then(reveal));
}

export function edit(key, shownIn) {
  dialog(`Edit ${key.name}`, fields(key), "Save", (values) =>
    ask("keys/change", { name: key.name, ...rights(values) }).then(shownIn.refresh),
  );
}

function remove({ name }) {
  dialog(`Delete ${name}?`, h("p", "Apps that use this key stop working at once."), "Delete", () =>
    ask("keys/delete", { name }).then(view.refresh),
  );
}

const icon = "M9 11l8-8M14 6l2.5 2.5M10 13.5a3.5 3.5 0 1 1-7 0 3.5 3.5 0 0 1 7 0";
export default { name: "keys", title: "Keys", icon, draw };
