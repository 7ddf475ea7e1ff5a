// A group's workers and its tasks over time. Workers use the left scale, and tasks the right.

import { h } from "./dom.js";
import { app } from "./state.js";
import { clock, count, number } from "./words.js";

const [TIME, RUNNING, WORKERS, TASKS] = [0, 1, 2, 3];
const compact = new Intl.NumberFormat("en", { notation: "compact" });
const workers = (point) => point[WORKERS];
/** Such a point begins a time in which the gateway was away, or did not hear the scheduler. */
const isGap = (point) => point[WORKERS] === null;

/** A round number no less than `value`, whose half is whole. */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [2, 4, 6, 8, 10].map((it) => it * unit).find((it) => it >= value);
}

export function chart(name, group, end, span) {
  const past = group.history.filter((it) => it[TIME] < end);
  const unheard = past.length > 0 && isGap(past.at(-1));
  const latest = unheard ? [end, null, null, null]
    : [end, group.running, group.running + group.pending, group.tasks];
  const points = [...past, latest];
  // A young cluster fills the width, instead of huddling at the right.
  const start = Math.max(end - span, Math.min(points[0][TIME], end - 30));
  const mostWorkers = Math.max(...points.map(workers));
  const mostTasks = Math.max(...points.map((it) => it[TASKS]));
  const workerTop = ceiling(mostWorkers + 1);
  const taskTop = Math.max(ceiling(mostTasks), workerTop);
  const x = (time) => (Math.max(0, (time - start) / (end - start)) * 100).toFixed(2);

  /** A line of steps, or the area under it. Either ends at a gap, and begins anew after it. */
  function steps(height, top, { area = false } = {}) {
    const moves = points.map((point, place) => {
      const [at, y] = [x(point[TIME]), (100 - (height(point) / top) * 100).toFixed(2)];
      const begins = place === 0 || isGap(points[place - 1]);
      if (isGap(point)) return begins ? "" : `H${at}${area ? "V100Z" : ""}`;
      return !begins ? `H${at}V${y}` : area ? `M${at} 100V${y}` : `M${at} ${y}`;
    });
    return moves.join("") + (area && !unheard ? "V100Z" : "");
  }
  const running = (point) => point[RUNNING];
  const gaps = past.map((it, place) => isGap(it) && [it[TIME], points[place + 1][TIME]])
    .filter((it) => it && it[1] > start);

  const { pointer } = app.local;
  const pointed = pointer?.name === name && start + pointer.share * (end - start);
  const read = pointed ? points.findLast((it) => it[TIME] <= pointed) : latest;
  const peaks = `${count(mostWorkers, "worker")} and ${count(mostTasks, "task")}`;
  const summary = `${name} since ${clock(start)}: up to ${peaks}`
    + gaps.map(([from, until]) => `; no data from ${clock(from)} to ${clock(until)}`).join("");

  return h("figure.chart", {},
    legend(read, pointed, gaps.length > 0),
    scale("workers", workerTop),
    h("div.plot", { role: "img", "aria-label": summary, tabindex: 0, ...pointing(name) },
      h("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
        h("path.grid", { d: "M0 0H100M0 50H100M0 100H100" }),
        h("path.pending", { d: steps(workers, workerTop, { area: true }) }),
        h("path.running", { d: steps(running, workerTop, { area: true }) }),
        h("path.edge", { d: steps(running, workerTop) }),
        h("path.tasks", { d: steps((it) => it[TASKS], taskTop) }),
        pointed && h("path.pointer", { d: `M${x(pointed)} 0V100` })),
      h("svg.gaps", { "aria-hidden": "true" }, gaps.length > 0 && hatched(name, gaps, x))),
    scale("tasks", taskTop),
    h("div.times", { "aria-hidden": "true" },
      [start, (start + end) / 2, end].map((it) => h("span", {}, clock(it, end - start < 600)))));
}

/** In an SVG of its own, since the plot's is stretched, and would skew the stripes. */
function hatched(name, gaps, x) {
  const id = `stripes-${name}`;
  const pattern = { id, width: 6, height: 6, patternUnits: "userSpaceOnUse" };
  return [
    h("pattern", { ...pattern, patternTransform: "rotate(45)" }, h("path", { d: "M3 0V6" })),
    gaps.map(([from, until]) => h("rect.gap", {
      x: `${x(from)}%`, width: `${Math.max(0.4, x(until) - x(from))}%`, height: "100%",
      fill: `url(#${id})`,
    })),
  ];
}

function legend(point, pointed, hasGap) {
  const known = point && !isGap(point);
  const key = (kind, value, word) =>
    h(`span.key.${kind}`, {}, h("strong", {}, known ? number(value) : "–"), ` ${word}`);
  const [, running, all, tasks] = point ?? [];
  return h("figcaption", {},
    key("running", running, "running"),
    key("pending", all - running, "pending"),
    key("tasks", tasks, tasks === 1 ? "task" : "tasks"),
    pointed && h("span.quiet", {}, `at ${clock(pointed)}`),
    hasGap && h("span.key.gap.quiet", {}, "no data: the gateway was down or cut off"));
}

function scale(kind, top) {
  return h(`div.scale.${kind}`, { "aria-hidden": "true" },
    [top, top / 2, 0].map((it) => h("span", {}, compact.format(it))));
}

/** The handlers that let a pointer or the arrow keys choose the moment in the legend. */
function pointing(name) {
  function point(share) {
    app.local.pointer = share === null ? null : { name, share: Math.min(1, Math.max(0, share)) };
    app.draw();
  }
  return {
    onpointermove(event) {
      const box = event.currentTarget.getBoundingClientRect();
      point((event.clientX - box.left) / box.width);
    },
    onkeydown(event) {
      const move = { ArrowLeft: -0.02, ArrowRight: 0.02 }[event.key];
      if (move && !event.altKey) point((app.local.pointer?.share ?? 1) + move);
    },
    onpointerleave: () => point(null),
    onblur: () => point(null),
  };
}
