// The trace, the moment that is chosen in it, and what all panels share.

const COLOURS = ["#0072b2", "#56b4e9", "#009e73", "#e69f00", "#cc79a7", "#6b7280"];
const INK = "#1d2430";
const ALARM = "#c62828";
const NO_MARGIN = { l: 0, r: 0, t: 0, b: 0 };
const CONFIG = { displayModeBar: false, responsive: true, doubleClick: false, showTips: false };

const data = JSON.parse(byId("data").textContent);
const { blocks, segments, sites, totals, roles, limits } = data;
const first = totals.complete_from;
const last = totals.events;
/** Of the moments before `first`, the trace has kept only the peak. */
const isKept = (event) => (first <= event && event <= last) || event === totals.peak_event;
const failures = data.findings.filter((finding) => finding.kind === "out_of_memory");

/** Each may have `start()`, which runs once, and `draw(rows)`, which gets each moment's live blocks. */
const panels = [];
/** The chosen moment: after `event`. It may also have a `failure`, and the `seconds` of a click. */
let moment;

function choose(chosen) {
  moment = chosen;
  const rows = liveRows(blocks);
  return Promise.all(panels.map((panel) => panel.draw?.(rows)));
}

const momentOf = (failure) => ({ event: failure.event, failure, seconds: failure.time_ns / 1e9 || undefined });
const isOverBudget = (failure) => failure.cause === "memory_budget";

function liveRows(table) {
  const rows = [];
  table.born.forEach((born, row) => {
    if (born <= moment.event && moment.event < table.died[row]) rows.push(row);
  });
  return rows;
}

/** The bytes of the chosen rows that are live after each event from `first` on. */
function levels(table, isChosen) {
  const level = new Float64Array(last - first + 2);
  table.bytes.forEach((bytes, row) => {
    if (!isChosen(row)) return;
    level[Math.max(table.born[row] - first, 0)] += bytes;
    level[Math.max(table.died[row] - first, 0)] -= bytes;
  });
  for (let i = 1; i < level.length; i++) level[i] += level[i - 1];
  return (event) => level[event - first];
}

const siteOf = (row) => sites[blocks.site[row]];
const sumOf = (table, rows) => rows.reduce((sum, row) => sum + table.bytes[row], 0);
const liveAfter = levels(blocks, () => true);
const reservedAfter = levels(segments, () => true);

const colourOf = (role) => COLOURS[roles.indexOf(role)];
const contentsOf = (site) => (site.dtype ? `${site.dtype} (${site.shape.join(", ")})` : "bytes");
const placeOf = (frame) => `${data.frames[frame].file}:${data.frames[frame].line}`;
const lineOf = (stack) => (stack.length ? placeOf(stack[0]) : "");
