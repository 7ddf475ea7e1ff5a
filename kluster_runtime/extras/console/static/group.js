// A group's card: why it has its size, its chart, what will run, and the forms that change that.

import { chart } from "./chart.js";
import { h } from "./dom.js";
import { openChange } from "./edit.js";
import { checked, input, Mistake, refusal } from "./forms.js";
import { isActive, mood, pauseForm } from "./parts.js";
import { call } from "./session.js";
import { app } from "./state.js";
import { count, memory, number, sentence, size, wait } from "./words.js";

const ESTIMATES = {
  "own jobs": "going by its own jobs",
  "like jobs": "going by similar jobs",
  "other jobs": "going by other jobs",
  forecast: "by the queue's forecast",
};
const AHEAD = ["asked_ahead", "beside_scheduler"];
// Dask pauses a worker at this share of its memory.
const NEARLY_FULL = 0.8;

export function groupCard(cluster, name, now, local) {
  const group = cluster.groups[name];
  const changeable = isActive(cluster) && cluster.may.change;
  const change = { onclick: () => openChange(name, group), "aria-label": `Change ${name}` };
  return h("section.card.group", { key: name, "aria-label": `Group ${name}` },
    h("div.heading", {},
      h("div", {}, h("h3", {}, name), h("small.quiet", {}, size(group.shape))),
      changeable && h("button", change, "Change")),
    h(`p.reason${mood(group)}`, {}, sentence(group.reason)),
    chart(name, group, cluster.stop_time ?? now, local.span),
    isActive(cluster) && [
      facts(name, group, now),
      h("div.stack.size", {},
        willRun(group),
        changeable && controls(`clusters/${cluster.id}`, name, group)),
    ]);
}

/** The lines about a group's or a scheduler's wait. An estimate that has passed is no promise. */
export function queueWait({ delay, delay_from, expected_start, waiting_since }, now) {
  const waited = waiting_since === null ? 0 : now - waiting_since;
  const expected = delay !== null && `${wait(delay)}, ${ESTIMATES[delay_from]}`;
  const isLate = expected && waited >= delay + 1;
  return [
    waited >= 1 && `${wait(waited)} so far${isLate ? ", longer than expected" : ""}`,
    expected && !isLate && `About ${expected}`,
    expected_start > now && `Next start expected in ${wait(expected_start - now)}`,
  ].filter(Boolean);
}

function facts(name, group, now) {
  const { used, limit } = group.memory ?? {};
  const meter = { max: limit ?? 1, value: used ?? 0, "aria-label": `Memory of ${name}` };
  // Schedulers report it in twentieths, so that a quiet one has nothing to report.
  const share = used ? `About ${Math.round((100 * used) / limit)}%` : "Under 5%";
  const fact = (label, ...content) => h("div", {}, h("dt.quiet", {}, label), h("dd", {}, content));
  const waits = queueWait(group, now);
  const ahead = AHEAD.includes(group.cause.code) && group.asked_ahead;
  return h("dl.facts", {},
    fact("Memory in use",
      limit ? `${share} of ${memory(limit)}` : "No workers",
      h(used >= NEARLY_FULL * limit ? "progress.full" : "progress", meter)),
    fact("Queue wait",
      (waits.length ? waits : ["Not known yet"]).map((it) => h("p", {}, it)),
      ahead > 0 && h("p", {}, `${count(ahead, "worker")} asked for ahead`)));
}

/** The gateway works out the numbers and their cause. This only puts them into words. */
function willRun({ minimum, maximum, running, tasks, will_run }) {
  const { fewest, most, cause } = will_run;
  const range = (low, high) => (low && low < high ? `${number(low)} to ` : "") + number(high);
  const workers = `${range(fewest, most)} worker${most === 1 ? "" : "s"}`;
  const amount = fewest === 0 && most > 0 ? `up to ${workers}` : workers;
  const verb = running < fewest ? "Asks for" : "Keeps";
  let text = fewest === most ? `${verb} ${amount}` : `${amount}, as tasks need them`;
  if (fewest !== minimum || most !== maximum) {
    const instead = `${amount} will run, not ${range(minimum, maximum)}`;
    text = `${most ? instead : "No workers will start"}: ${WHY[cause.code](cause)}`;
  }
  const isShort = fewest < minimum || (most === 0 && tasks > 0);
  return h(isShort ? "p.warn" : "p", { "aria-live": "polite" }, `${sentence(text)}.`);
}

const WHY = {
  paused: ({ by_admin }) => (by_admin ? "the admin has paused its profile" : "it is paused"),
  whole_jobs: ({ per_job }) => `each job has ${count(per_job, "worker")}`,
  backend_limit: ({ words }) => `the batch system allows no more (${words})`,
  limit({ resource, limit }) {
    const amount = resource === "memory" ? `${memory(limit)} of memory`
      : count(limit, resource === "gpus" ? "GPU" : "core");
    return `the site's limit of ${amount} a user leaves no more room for now`;
  },
};

function controls(path, name, group) {
  const [adapt, scale] = [`adapt ${name}`, `scale ${name}`];
  // Whatever the answer, the fields then follow the cluster again.
  function sizing(id, high, refused) {
    async function resize(fields, form) {
      const bound = (key) => (fields.get(key) === "" ? null : Number(fields.get(key)));
      const bounds = { group: name, minimum: bound("minimum"), maximum: bound(high) };
      await call("PUT", `${path}/bounds`, bounds);
      await app.refresh();
      form.reset();
    }
    return checked(id, resize, ({ field, message }, form, { outage }) => {
      form.reset();
      return new Mistake(field ?? high, outage ? message : `${refused} ${sentence(message)}`);
    });
  }
  // A bound that is left empty goes back to the spec's, so Adapt alone undoes Scale.
  const fixed = group.minimum === group.maximum;
  const field = (id, key, label, placeholder, value) => input(id, key, {
    type: "number", min: 0, required: id === scale, value, placeholder,
    "aria-label": `${label} of ${name}`,
  });
  return h("div.controls", {},
    h("form.joined", sizing(adapt, "maximum", "Not adapted."),
      field(adapt, "minimum", "Minimum", "min", !fixed && group.minimum),
      h("span.quiet", {}, "to"),
      field(adapt, "maximum", "Maximum", "max", !fixed && group.maximum),
      h("button", { "aria-label": `Adapt ${name}` }, "Adapt")),
    h("form.joined", sizing(scale, "minimum", "Not scaled."),
      field(scale, "minimum", "Workers", "n", fixed && group.minimum),
      h("button", { "aria-label": `Scale ${name}` }, "Scale")),
    refusal(adapt, "minimum", "maximum") || refusal(scale, "minimum"),
    pauseForm(name, group.paused, `${path}/pause`, { group: name }));
}
