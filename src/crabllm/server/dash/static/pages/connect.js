import { ask, live } from "../lib/api.js";
import { field } from "../lib/dialog.js";
import { fill, h } from "../lib/dom.js";
import { card, choice, copyable, heading, link } from "../lib/parts.js";

const OPENAI = `${location.origin}/v1`;
const ANTHROPIC = `${location.origin}/anthropic`;
// A provider chooses its models' names, and these lines get pasted into shells and programs.
const text = (value) => JSON.stringify(value);
const word = (value) => (/^[\w./:@-]+$/.test(value) ? value : `'${value.replaceAll("'", "'\\''")}'`);
const HELLO = [{ role: "user", content: "Hello" }];

const SNIPPETS = {
  curl: (model, key) => `curl ${OPENAI}/chat/completions \\
  -H 'Authorization: Bearer ${key}' -H 'Content-Type: application/json' \\
  -d ${word(text({ model, messages: HELLO }))}`,
  Python: (model, key) => `from openai import OpenAI

client = OpenAI(base_url="${OPENAI}", api_key="${key}")
reply = client.responses.create(model=${text(model)}, input="Hello")
print(reply.output_text)`,
  JavaScript: (model, key) => `import OpenAI from "openai";

const client = new OpenAI({ baseURL: "${OPENAI}", apiKey: "${key}" });
const reply = await client.responses.create({ model: ${text(model)}, input: "Hello" });
console.log(reply.output_text);`,
  "Claude Code": (model, key) => `ANTHROPIC_BASE_URL=${ANTHROPIC} ANTHROPIC_AUTH_TOKEN=${key} \\
  claude --model ${word(model)}`,
  Codex: (model, key) => `CRAB_KEY=${key} codex --model ${word(model)} -c model_provider=crab \\
  -c 'model_providers.crab={name="crab", base_url="${OPENAI}", env_key="CRAB_KEY", wire_api="responses"}'`,
  aider: (model, key) => `aider --openai-api-base ${OPENAI} --openai-api-key ${key} --model ${word(`openai/${model}`)}`,
};

function show({ models, needs_key }) {
  const chosen = { app: "curl", model: models[0] ?? "MODEL" };
  const snippet = h("");
  function redraw(change) {
    Object.assign(chosen, change);
    fill(snippet, copyable(SNIPPETS[chosen.app](chosen.model, needs_key ? "YOUR_KEY" : "unused")));
  }
  redraw();
  const same = (values) => Object.fromEntries(values.map((value) => [value, value]));
  const onchange = ({ target }) => redraw({ model: target.value });
  return [
    h(".columns", card("OpenAI-compatible address", copyable(OPENAI)), card("Anthropic-compatible address", copyable(ANTHROPIC))),
    card(
      h("", choice("App", same(Object.keys(SNIPPETS)), chosen.app, (app) => redraw({ app }))),
      models.length > 0 && field("model", "Model", { options: same(models), onchange }),
      snippet,
      h(
        "p.soft",
        needs_key ? ["Put one of your ", link("keys", "keys"), " in place of YOUR_KEY."] : "No key is needed, so any text will do as one.",
        " Every route is described in the ",
        h("a", { href: "/docs" }, "API reference"),
        ".",
      ),
    ),
  ];
}

const draw = () => [heading("Connect", "Any app that takes an address can use any of your models."), live(() => ask("about"), show)];

export default { name: "connect", title: "Connect", icon: "M7 6l-4 4 4 4M13 6l4 4-4 4", draw };
