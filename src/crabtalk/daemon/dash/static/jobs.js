import { ask, live } from "../lib/api.js";
import { dialog } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { dollars, duration } from "../lib/format.js";
import { button, card, empty, heading, link, table, tag, time, toast } from "../lib/parts.js";

const TONES = { running: "good", done: "good", off: "warn", missed: "warn", interrupted: "warn", failed: "bad" };
let view;

const load = async () => ({ ...(await ask("agent/list_crons")), ...(await ask("agent/cron_history", { limit: 20 })) });

function draw() {
  view = live(load, ({ crons, runs }) => [card(null, jobs(crons)), runs.length > 0 && card("Latest runs", history(runs))], 2);
  return [heading("Jobs", "What the agent does by the clock."), view];
}

function jobs(crons) {
  if (!crons.length) return empty("No jobs", ["Ask the agent for one in plain words, or run ", h("code", "crabtalk cron add"), "."]);
  const actions = ({ id }) => [button("Run now", () => run(id), ".quiet"), button("Delete", () => remove(id), ".quiet")];
  return table(crons, (job) => job.id, [
    ["Job", (job) => [`${job.id}. `, job.skill ? `/${job.skill}` : (job.prompt || job.message).slice(0, 200), h("p.bad.small", job.problem)], ".lead"],
    ["Schedule", (job) => [h("code", job.schedule), h("p.soft.small", job.tz)]],
    ["Next run", (job) => job.next_run && time(job.next_run)],
    ["State", (job) => tag(job.state, TONES[job.state])],
    ["", (job) => h(".row.end", actions(job)), ".actions"],
  ]);
}

const history = (runs) =>
  table(runs, (run) => `${run.job} ${run.due}`, [
    ["Job", ({ job, session }) => (Number(session) ? link(`Job ${job}`, `sessions/${session}`) : `Job ${job}`), ".lead"],
    ["Due", (run) => time(run.due)],
    ["Outcome", (run) => tag(run.outcome, TONES[run.outcome])],
    ["Detail", (run) => run.detail, ".wide"],
    ["Took", (run) => duration(run.seconds * 1000), ".number"],
    ["Cost", (run) => dollars(run.cost_usd), ".number"],
  ]);

async function run(job) {
  toast(`Job ${job}: ${(await ask("agent/run_cron", { job })).outcome}.`);
  await view.refresh();
}

function remove(id) {
  dialog(`Delete job ${id}?`, h("p", "It will not run again."), "Delete", () => ask("agent/delete_cron", { id }).then(view.refresh));
}

export default { name: "jobs", title: "Jobs", icon: "M10 6v4l3 2M18 10a8 8 0 1 1-16 0 8 8 0 0 1 16 0", draw };
