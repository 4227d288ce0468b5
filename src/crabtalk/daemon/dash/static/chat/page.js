// The chat: the recent conversations, the open one, and the box to write in.
import { ask, live } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { moment } from "../../lib/format.js";
import { button, empty, link, notice } from "../../lib/parts.js";
import { activity, titleOf } from "../sessions.js";
import { composer } from "./composer.js";
import { Draft } from "./draft.js";
import { follow } from "./follow.js";
import { header } from "./header.js";
import { commandReply, conversationLog } from "./log.js";
import { runningTurn } from "./turn.js";

const NEAR_END_PX = 60;

function draw(argument) {
  const draft = new Draft(Number(argument) || 0);
  const leaving = new AbortController();
  addEventListener("hashchange", () => leaving.abort(), { once: true });

  const thread = h(".thread", welcome());
  const replies = h(".stack.tight", { "aria-live": "polite" });
  const scroller = stickingToEnd(h(".stack", thread, replies));
  const connection = h("p.notice.warn", { role: "status" });
  const recent = recentList(draft);
  const top = header(draft, (command) => box.run(command));
  const box = composer(draft, onsent);

  function open() {
    const [log, turn] = [conversationLog(draft.session), runningTurn(draft.session)];
    fill(thread, log, turn);
    function onnews(news) {
      fill(connection);
      log.update(news);
      const wasAnswering = turn.contains(document.activeElement);
      turn.update(news.turn);
      if (wasAnswering && !news.turn.asked.length) box.takeFocus();
      top.update(news.about);
      box.update(news.about, news.turn.running);
    }
    function onproblem(error, isFinal) {
      if (isFinal) fill(thread, notice(error.message, "bad"), h("", button("Start a new chat", startAfresh)));
      else fill(connection, `${error.status ? error.message : "The connection is lost."} Trying again…`);
    }
    follow(draft.session, leaving.signal, onnews, onproblem);
  }

  async function startAfresh() {
    await draft.addTo(new Draft(0));
    location.hash = "#/chat";
  }

  /** `session` is the one that the message has gone to, or that a command has switched to. */
  function onsent({ session, reply, command, reachedAgent }) {
    if (reachedAgent) fill(replies);
    if (reply) replies.append(commandReply(command, reply));
    scroller.toEnd();
    if (session === draft.session || leaving.signal.aborted) return;
    if (!reachedAgent) return void (location.hash = session ? `#/chat/${session}` : "#/chat");
    draft.moveTo(session);
    history.replaceState(null, "", `#/chat/${session}`);
    open();
    recent.redraw();
  }

  if (draft.session) open();
  const pane = h("section.pane", top, scroller, h(".dock", connection, box));
  box.acceptDropsOn(pane);
  return h(".chat", h("aside.recent", { "aria-label": "Recent conversations" }, link("New chat", "chat", ".button"), recent), pane);
}

function welcome() {
  const start = empty("What shall we do?", "Ask anything, drop in a file, or type / for the commands.");
  const noModel = () => empty("Start with a model", "The agent has none to talk to yet.", link("Add a provider", "providers", ".button.primary"));
  const element = h(".welcome", h("img", { src: "/dash/crab.svg", alt: "" }), start);
  ask("agent/hello").then(({ model }) => model || start.replaceWith(noModel()), () => {});
  return element;
}

function recentList(draft) {
  const running = (words, colour) => h(`span.${colour}.small`, words);
  const entry = (session) =>
    h(
      "a",
      { href: `#/chat/${session.id}`, "aria-current": session.id === draft.session && "page" },
      h("span", titleOf(session)),
      session.active ? running(...activity(session)) : h("span.soft.small", moment(session.updated * 1000)),
    );
  const load = async () => (await ask("agent/sessions", { via: "" })).rows.filter((session) => !session.closed);
  return live(load, (sessions) => [h(".entries", sessions.map(entry)), sessions.length > 0 && link("Search all sessions", "sessions", ".small")], 2);
}

/** It follows growing content, unless the reader has scrolled up. */
function stickingToEnd(content) {
  let isAtEnd = true, lastTop = 0;
  function onscroll() {
    const { scrollTop, scrollHeight, clientHeight } = element;
    if (scrollHeight - scrollTop - clientHeight < NEAR_END_PX) isAtEnd = true;
    else if (scrollTop < lastTop) isAtEnd = false;
    lastTop = scrollTop;
  }
  // What the reader has just unfolded must stay in view.
  const onclick = ({ target }) => target.closest("summary") && (isAtEnd = false);
  const element = h(".scroller", { tabindex: 0, role: "region", "aria-label": "Conversation", onscroll, onclick }, content);
  element.toEnd = () => {
    isAtEnd = true;
    element.scrollTop = element.scrollHeight;
  };
  const observer = new ResizeObserver(() => isAtEnd && element.toEnd());
  [element, content].forEach((each) => observer.observe(each));
  return element;
}

export default { name: "chat", title: "Chat", icon: "M3 4h14v10H9l-4 3v-3H3z", isFirst: true, draw };
