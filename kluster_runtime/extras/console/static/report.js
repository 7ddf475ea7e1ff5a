// What each group has used of what it asked for, and the advice that follows from that.

import { h } from "./dom.js";
import { update } from "./edit.js";
import { checked, refusal } from "./forms.js";
import { copyButton, isActive } from "./parts.js";
import { table } from "./tables.js";
import { count, memory, number, sentence, wait } from "./words.js";

const HEADINGS = ["Group", "Busy", "Peak memory", "Queue wait", "Workers lost"];
const note = (text) => h("small.quiet", {}, text);

export function report(cluster) {
  const hasRun = ([, used]) => used.usage.core_hours.held > 0;
  const groups = Object.entries(cluster.report).filter((it) => !it[1].removed || hasRun(it));
  return groups.some(hasRun) && h("section.stack.report", {},
    h("h2", { id: "report", tabindex: -1 }, "What it used"),
    table("What it used", HEADINGS, groups.map(row)),
    groups.map(([name, used]) => used.why.length > 0 && advice(cluster, name, used)));
}

function row([name, { removed, usage, memory: { asked, peak, spilled }, ...used }]) {
  const busy = (unit, { busy, held }) => held > 0
    && h("p", {}, `${Math.round((100 * busy) / held)}% of `,
      held < 1 ? `${wait(held * 3600)} of ${unit} time` : `${number(held)} ${unit}-hours`);
  const longest = used.longest_queue_wait;
  const hours = [busy("core", usage.core_hours), busy("GPU", usage.gpu_hours)];
  return [
    name,
    [name, removed && note("removed")],
    hours[0] ? hours : "–",
    peak === null ? "–"
      : [`${memory(peak)} of ${memory(asked)}`, spilled > 0 && note(`${memory(spilled)} spilled`)],
    used.queue_wait === null ? "–" : [
      wait(used.queue_wait),
      longest >= used.queue_wait + 1 && note(`longest ${wait(longest)}`),
    ],
    used.deaths === null ? "–" : [
      number(used.deaths),
      used.out_of_memory > 0 && note(`ran out of memory ${count(used.out_of_memory, "time")}`),
    ],
  ];
}

function advice(cluster, name, { advice: keys, why }) {
  const id = `advice for ${name}`;
  const lines = Object.entries(keys).map(([key, value]) => `${key}: ${value}`);
  async function apply() {
    await update(cluster, name, keys, `Changed ${name} to ${lines.join(", ")}.`);
    document.getElementById("report")?.focus();
  }
  const applies = isActive(cluster) && cluster.may.change;
  const label = { key: name, "aria-label": sentence(id) };
  return h("form.card.advice", { ...label, ...checked(id, apply) },
    h("div", {},
      h("p", {},
        h("strong", {}, lines.length ? `Advice for ${name}: ` : `About ${name}`),
        h("code", {}, lines.join(", "))),
      why.map((it) => h("p.quiet", {}, `${sentence(it)}.`)),
      refusal(id, null)),
    lines.length > 0 && (applies
      ? h("button", { "aria-label": `Apply the ${id}` }, "Apply")
      : copyButton(`the ${id}`, lines.join("\n"))));
}
