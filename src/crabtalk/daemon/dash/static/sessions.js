import { ask, live } from "../lib/api.js";
import { field } from "../lib/dialog.js";
import { fill, h } from "../lib/dom.js";
import { dollars } from "../lib/format.js";
import { filters, paged, period, periodFields } from "../lib/paging.js";
import { card, empty, heading, link, notice, table, tag, time } from "../lib/parts.js";

const KINDS = { any: "All", "": "Conversations", job: "Jobs", subagent: "Subagents", task: "Tasks" };
const MESSAGE_HITS = 10;

export const titleOf = ({ title, id }) => title || `Session ${id}`;

/** The words and the colour for a session whose turn is running. */
export const activity = ({ waiting }) => (waiting ? ["Waiting for you", "warn"] : ["Working", "good"]);

const state = (session) => (session.active ? tag(...activity(session)) : Boolean(session.closed) && tag("Closed"));

const sessionTable = (sessions) =>
  table(sessions, (s) => s.id, [
    ["Session", (s) => [link(titleOf(s), `chat/${s.id}`), " ", state(s), h("p.soft.small", s.cwd)], ".lead"],
    ["Agent", (s) => s.agent],
    ["Started by", (s) => s.via || s.sender],
    // These two are counted when a turn ends.
    ["Messages", (s) => !s.active && s.message_count, ".number"],
    ["Cost", (s) => !s.active && dollars(s.cost_usd), ".number"],
    ["Began", (s) => time(s.created * 1000), ".number"],
    ["Updated", (s) => time(s.updated * 1000), ".number"],
  ]);

const messageHit = ({ session, title, date, excerpt }) =>
  h("", h(".row.apart", link(titleOf({ title, id: session }), `chat/${session}`), h("span.soft.small", date)), h("p.soft.excerpt", excerpt));

function draw() {
  const search = filters(
    () => Promise.all([list.restart(), searchMessages()]),
    field("text", "Search", { type: "search", placeholder: "Title, folder or words", maxlength: 500 }),
    field("via", "Kind", { options: KINDS, value: "any" }),
    periodFields("date"),
  );
  function load(cursor) {
    const { text, via, ...days } = search.values();
    return ask("agent/sessions", { text, via: via === "any" ? undefined : via, ...period(days), cursor });
  }
  function show({ rows }) {
    const { via, ...others } = search.values();
    if (rows.length) return card(null, sessionTable(rows));
    if (via !== "any" || Object.values(others).some(Boolean)) return card(null, h("p.soft", "No session's title, folder or dates match."));
    return card(null, empty("No sessions yet", "Every conversation shows here, wherever it takes place.", link("Start one", "chat", ".button.primary")));
  }
  const list = paged(load, show, 2);

  const inMessages = h(".stack");
  async function searchMessages() {
    const query = search.values().text;
    const isCurrent = () => query === search.values().text;
    try {
      const { matches } = query ? await ask("agent/search_sessions", { query, limit: MESSAGE_HITS }) : { matches: [] };
      if (isCurrent()) fill(inMessages, matches.length > 0 && card("Best matches in the messages, from any time", matches.map(messageHit)));
    } catch (error) {
      if (isCurrent()) fill(inMessages, notice(error.message, "bad"));
    }
  }
  return [heading("Sessions", "Conversations, jobs and subagents, the latest first."), warnings(), search, list, inMessages];
}

const warnings = () => live(async () => (await ask("agent/hello")).warnings, (all) => all.map((warning) => notice(warning)));

export default { name: "sessions", title: "Sessions", icon: "M7 5h10M7 10h10M7 15h10M3 5h0M3 10h0M3 15h0", draw };
