// One session, as it happens. Messages are only ever appended, so what is unfolded stays so.
import { ask, live } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { button, card, heading, link, notice, table, tag } from "../lib/parts.js";
import { approvalCard, waiting } from "./approvals.js";

const TONES = { "in progress": "good", blocked: "warn", failed: "bad" };

export function conversation(session) {
  const top = h("", heading(`Session ${session}`, ""));
  const [log, writing] = [h(".stack.tight"), h("p.said")];
  const calls = new Map();
  let offset = 0, mark, reading = Promise.resolve();

  async function catchUp() {
    const page = await ask("agent/get_session", { session, offset });
    offset += page.messages.length;
    const standing = page.messages.filter((message) => !message.rewound);
    log.append(...standing.flatMap((message) => elementsFor(message, calls)));
    if (page.more) return catchUp();
    const { title, agent } = page.info;
    fill(top.querySelector("h1"), title || `Session ${session}`);
    fill(top.querySelector("p"), `${agent} · ${count(Number(page.context_tokens))} tokens in context`);
  }

  async function load() {
    const { text, mark: latest, ...turn } = await ask("agent/progress", { session });
    const atEnd = offset > 0 && innerHeight + scrollY > document.body.offsetHeight - 40;
    if (latest !== mark) await (reading = reading.then(catchUp, catchUp));
    mark = latest;
    if (writing.textContent !== text) fill(writing, text);
    if (atEnd && turn.running) scrollTo(0, document.body.offsetHeight);
    const ours = new Set([session, ...turn.tasks.map((task) => task.session)]);
    return { ...turn, approvals: (await waiting()).filter((each) => ours.has(Number(each.session))) };
  }

  const stop = () => ask("agent/cancel", { session }).then(view.refresh);
  const show = ({ running, tasks, problem, approvals }) => [
    tasks.length > 0 && subagents(tasks),
    approvals.map((each) => approvalCard(each, view)),
    notice(problem, "bad"),
    running && h(".row", tag("Working", "good"), button("Stop this turn", stop)),
  ];
  const view = live(load, show, 0.7);
  return [h("", link("← All sessions", "sessions")), top, card(null, log, writing), view];
}

function elementsFor(message, calls) {
  if (message.role === "tool") {
    const call = calls.get(message.call_id);
    call?.querySelector(".tag").replaceWith(message.is_error ? tag("Failed", "bad") : tag("Done", "good"));
    call?.append(h("pre", message.content));
    return [];
  }
  const made = message.calls.map(({ id, name, arguments: given }) => {
    const summary = h("summary", h("strong", name), h("code.soft", subject(given)), tag("No result yet"));
    return calls.set(id, h("details.call", summary, h("pre", given))).get(id);
  });
  return [h(message.role === "user" ? "p.said.user" : "p.said", message.content), ...made];
}

function subject(given) {
  try {
    return Object.values(JSON.parse(given)).map((value) => value?.[0]?.message ?? value).find((value) => typeof value === "string") ?? "";
  } catch {
    return given;
  }
}

const subagents = (tasks) =>
  card(
    "Subagents",
    table(tasks, (task) => task.session, [
      ["Agent", ({ agent, session }) => (session ? link(agent, `sessions/${session}`) : agent), ".lead"],
      ["State", ({ state }) => tag(state, TONES[state])],
      ["Latest", (task) => task.detail, ".wide"],
    ]),
  );
