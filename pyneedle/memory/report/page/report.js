"use strict";

const MAX_POINTS = 1200;
const MAX_TABLE_ROWS = 200;
const MAP_COLUMNS = 80;
const MAP_ROWS = 24;
const COLOURS = ["#0072b2", "#56b4e9", "#009e73", "#e69f00", "#cc79a7", "#6b7280"];
const UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];
const NO_MARGIN = { l: 0, r: 0, t: 0, b: 0 };
const CONFIG = { displayModeBar: false, responsive: true, doubleClick: false, showTips: false };

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const { blocks, segments, sites, totals, roles } = data;
const first = totals.complete_from;
const last = totals.events;
const holders = new Map(data.holders.map(([id, holder]) => [id, holder]));
const view = { event: totals.peak_event, from: first, to: last };

// Text

const unitOf = (bytes) => Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
const colourOf = (role) => COLOURS[roles.indexOf(role)];
const count = (number) => number.toLocaleString("en");
const contentsOf = (site) => (site.dtype ? `${site.dtype} (${site.shape.join(", ")})` : "bytes");
// Plotly reads a subset of HTML in its labels.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function formatBytes(bytes) {
  const unit = unitOf(bytes);
  return `${(bytes / 1024 ** unit).toFixed(unit ? 2 : 0)} ${UNITS[unit]}`;
}

function placeOf(frame) {
  const [file, line] = data.frames[frame];
  return `${file.split("/").pop()}:${line}`;
}

const lineOf = (stack) => (stack.length ? placeOf(stack[0]) : "");

function add(parent, tag, text = "", className = "") {
  const element = parent.appendChild(document.createElement(tag));
  return Object.assign(element, { textContent: text, className });
}

// Data

/** The bytes of the chosen rows that are live after each event from `first` on. */
function levels(table, isChosen) {
  const level = new Float64Array(last - first + 2);
  table.bytes.forEach((bytes, row) => {
    if (!isChosen(row)) return;
    level[Math.max(table.born[row] - first, 0)] += bytes;
    level[Math.max(table.died[row] - first, 0)] -= bytes;
  });
  for (let i = 1; i < level.length; i++) level[i] += level[i - 1];
  return level;
}

function liveRows(table) {
  const rows = [];
  table.born.forEach((born, row) => {
    if (born <= view.event && view.event < table.died[row]) rows.push(row);
  });
  return rows;
}

const siteOf = (row) => sites[blocks.site[row]];
const sumOf = (table, rows) => rows.reduce((sum, row) => sum + table.bytes[row], 0);
const live = levels(blocks, () => true);
const reserved = levels(segments, () => true);
const liveByRole = roles.map((role) => levels(blocks, (row) => siteOf(row).role === role));

// Timeline

const byTime = () => byId("axis").value === "time";
const xOf = (event) => (byTime() ? data.times_us[Math.max(event - first, 0)] / 1e6 : event);

function eventAt(x) {
  if (!byTime()) return Math.min(Math.max(Math.round(x), first), last);
  return first + Math.max(data.times_us.findLastIndex((time) => time / 1e6 <= x), 0);
}

/** The events to draw: the lowest and the highest of each stretch, so that no spike is lost. */
function sampledEvents() {
  const stride = Math.ceil((2 * (view.to - view.from + 1)) / MAX_POINTS);
  const events = new Set([view.from, view.to]);
  for (let start = view.from; start <= view.to; start += stride) {
    let low = start;
    let high = start;
    for (let event = start; event < start + stride && event <= view.to; event++) {
      if (live[event - first] < live[low - first]) low = event;
      if (live[event - first] > live[high - first]) high = event;
    }
    events.add(low).add(high);
  }
  return [...events].sort((a, b) => a - b);
}

function cursor() {
  const x = xOf(view.event);
  const line = { color: "#1d2430", width: 1.5 };
  return [{ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line }];
}

function drawTimeline() {
  const events = sampledEvents();
  const unit = unitOf(totals.peak_reserved_bytes);
  const series = (name, level, line) => ({
    name,
    x: events.map(xOf),
    y: events.map((event) => level[event - first] / 1024 ** unit),
    customdata: events,
    text: events.map((event) => formatBytes(level[event - first])),
    hovertemplate: "%{text}",
    mode: "lines",
    line: { shape: "hv", ...line },
  });
  const traces = roles.map((role, i) => ({
    ...series(role, liveByRole[i], { width: 0, color: COLOURS[i] }),
    stackgroup: "live",
    fillcolor: COLOURS[i],
  }));
  traces.push(series("reserved", reserved, { width: 1.5, dash: "dot", color: "#1d2430" }));
  const layout = {
    margin: { l: 70, r: 10, t: 30, b: 40 },
    hovermode: "x unified",
    legend: { orientation: "h", y: 1.14, traceorder: "normal" },
    xaxis: { title: { text: byTime() ? "seconds" : "event" }, range: [view.from, view.to].map(xOf) },
    yaxis: { ticksuffix: ` ${UNITS[unit]}`, rangemode: "tozero", fixedrange: true },
    shapes: cursor(),
  };
  return Plotly.react("timeline", traces, layout, CONFIG);
}

function zoom(from, to) {
  Object.assign(view, { from, to });
  drawTimeline();
}

// The chosen moment

const modulePath = (site) => (site.module ? site.module.split(".") : ["(no module)"]);
const GROUPINGS = {
  stack: (site) =>
    site.stack.length
      ? site.stack.map((frame) => `${data.frames[frame][2]} ${placeOf(frame)}`).reverse()
      : ["(before the trace)"],
  module: modulePath,
  role: (site) => [site.role, site.module || "(no module)"],
  saved: (site) =>
    site.saved_by && site.role !== "parameter" ? [site.saved_by, site.module || "(no module)"] : null,
};

function drawFlame(rows) {
  const newBox = (id, parent, label, colour) => ({ id, parent, label, colour, bytes: 0, below: new Map() });
  const boxes = [newBox("0", "", "all", "#dde1e7")];
  const pathOf = GROUPINGS[byId("grouping").value];
  for (const [index, group] of Map.groupBy(rows, (row) => blocks.site[row])) {
    const site = sites[index];
    const path = pathOf(site);
    if (!path) continue;
    const bytes = sumOf(blocks, group);
    let box = boxes[0];
    box.bytes += bytes;
    [...path, `${site.op} (${site.role})`].forEach((label, depth) => {
      if (!box.below.has(label)) {
        const colour = depth === path.length ? colourOf(site.role) : "#e8ebf0";
        boxes.push(newBox(String(boxes.length), box.id, label, colour));
        box.below.set(label, boxes.at(-1));
      }
      box = box.below.get(label);
      box.bytes += bytes;
    });
  }
  const trace = {
    type: "icicle",
    ids: boxes.map((box) => box.id),
    parents: boxes.map((box) => box.parent),
    labels: boxes.map((box) => plain(box.label)),
    values: boxes.map((box) => box.bytes),
    text: boxes.map((box) => formatBytes(box.bytes)),
    marker: { colors: boxes.map((box) => box.colour) },
    hovertemplate: "%{label}<br>%{text}, %{percentRoot:.1%}<extra></extra>",
    branchvalues: "total",
    leaf: { opacity: 1 },
    tiling: { orientation: "v", flip: "y" },
    pathbar: { visible: false },
  };
  const layout = { margin: NO_MARGIN, uniformtext: { minsize: 10, mode: "hide" } };
  return Plotly.react("flame", [trace], layout, CONFIG);
}

/** Equal cells for one segment, each showing the block at its middle. Kind 0 is free memory. */
function cellsOf(segment, rows, cellBytes) {
  const size = segments.bytes[segment];
  const length = Math.max(Math.round(size / cellBytes), 1);
  const title = `Segment of ${formatBytes(size)}, ${formatBytes(size - sumOf(blocks, rows))} free`;
  const cells = Array(length).fill({ kind: 0, text: title });
  const cellAt = (address) => Math.round(((address - segments.address[segment]) / size) * length);
  const paint = (row, from, to) => {
    const site = siteOf(row);
    const what = `${formatBytes(blocks.bytes[row])} ${contentsOf(site)}`;
    const facts = [title, what, site.op, site.module, lineOf(site.stack)].filter(Boolean);
    cells.fill({ kind: roles.indexOf(site.role) + 1, text: facts.map(plain).join("<br>") }, from, to);
  };
  for (const row of rows) {
    const from = cellAt(blocks.address[row]);
    const to = cellAt(blocks.address[row] + blocks.bytes[row]);
    // A block that is smaller than a cell still pins its segment, so it must not vanish.
    const only = Math.min(from, length - 1);
    if (to > from) paint(row, from, to);
    else if (!cells[only].kind) paint(row, only, only + 1);
  }
  return cells;
}

function drawSegments(rows) {
  const all = liveRows(segments);
  const inside = Map.groupBy(rows, (row) => blocks.segment[row]);
  const cellBytes = sumOf(segments, all) / (MAP_COLUMNS * MAP_ROWS);
  const cells = all.flatMap((row) => [...cellsOf(row, inside.get(segments.id[row]) ?? [], cellBytes), null]);
  const grid = (field) =>
    Array.from({ length: Math.ceil(cells.length / MAP_COLUMNS) }, (_, y) =>
      Array.from({ length: MAP_COLUMNS }, (_, x) => cells[y * MAP_COLUMNS + x]?.[field] ?? null),
    );
  const palette = ["#dde1e7", ...COLOURS];
  const trace = {
    type: "heatmap",
    z: grid("kind"),
    text: grid("text"),
    zmin: 0,
    zmax: COLOURS.length,
    colorscale: palette.map((colour, i) => [i / COLOURS.length, colour]),
    showscale: false,
    ygap: 2,
    hoverinfo: "text",
    hoverongaps: false,
  };
  const axis = { visible: false, fixedrange: true };
  const layout = { margin: NO_MARGIN, xaxis: axis, yaxis: { ...axis, autorange: "reversed" } };
  const cached = formatBytes(sumOf(segments, all) - sumOf(blocks, rows));
  byId("segment-note").textContent = `${count(all.length)}, to scale; ${cached} free, in grey`;
  return Plotly.react("segments", [trace], layout, CONFIG);
}

function fateOf(row) {
  if (blocks.died[row] <= last) return `released ${lineOf(data.stacks[blocks.release[row]])}`;
  return holders.has(blocks.id[row]) ? `the end, held by ${holders.get(blocks.id[row])}` : "the end";
}

function drawTable(rows) {
  const wanted = byId("filter").value.toLowerCase();
  const entries = [...Map.groupBy(rows, (row) => `${blocks.site[row]} ${fateOf(row)}`).values()]
    .map((group) => {
      const site = siteOf(group[0]);
      const names = [site.role, contentsOf(site), site.op, site.module, lineOf(site.stack)];
      const texts = [...names, site.saved_by, fateOf(group[0])];
      return { site, texts, blocks: group.length, bytes: sumOf(blocks, group) };
    })
    .filter((entry) => entry.texts.join(" ").toLowerCase().includes(wanted))
    .sort((a, b) => b.bytes - a.bytes);
  byId("allocations").replaceChildren();
  for (const entry of entries.slice(0, MAX_TABLE_ROWS)) {
    const row = add(byId("allocations"), "tr");
    for (const text of [formatBytes(entry.bytes), count(entry.blocks), ...entry.texts]) add(row, "td", text);
    const swatch = add(row.cells[2], "span", "", "swatch");
    swatch.style.background = colourOf(entry.site.role);
    row.cells[2].prepend(swatch);
    const frames = entry.site.stack.map((frame) => data.frames[frame]);
    row.title = frames.map(([file, line, name]) => `${file}:${line} in ${name}`).join("\n");
  }
  const hidden = entries.length - MAX_TABLE_ROWS;
  byId("table-note").textContent = hidden > 0 ? `${count(hidden)} smaller rows are not shown.` : "";
}

function drawMoment() {
  const rows = liveRows(blocks);
  const when = view.event === totals.peak_event ? "at the peak" : `at event ${count(view.event)}`;
  for (const label of document.querySelectorAll(".when")) label.textContent = when;
  byId("slider").value = view.event;
  byId("moment").textContent =
    `Event ${count(view.event)}: ${formatBytes(sumOf(blocks, rows))} live in ` +
    `${count(rows.length)} blocks, ${formatBytes(sumOf(segments, liveRows(segments)))} reserved`;
  drawTable(rows);
  return Promise.all([drawFlame(rows), drawSegments(rows)]);
}

function choose(event) {
  view.event = event;
  Plotly.relayout("timeline", { shapes: cursor() });
  drawMoment();
}

// The page

function drawHeader() {
  byId("device").textContent = data.device;
  const figures = {
    "Peak live": formatBytes(totals.peak_live_bytes),
    "Peak reserved": formatBytes(totals.peak_reserved_bytes),
    "Live at the end": formatBytes(live[last - first]),
    Events: count(last),
    ...(totals.dropped_events ? { "Oldest events dropped": count(totals.dropped_events) } : {}),
    Duration: `${(totals.elapsed_ns / 1e9).toFixed(2)} s`,
  };
  for (const [name, value] of Object.entries(figures)) {
    const figure = add(byId("totals"), "div");
    add(figure, "dt", name);
    add(figure, "dd", value);
  }
  for (const finding of data.findings) {
    const [headline, ...details] = finding.message.split("\n");
    const card = add(byId("findings"), "div", "", "finding");
    add(card, "strong", headline);
    add(card, "pre", details.join("\n"));
  }
  if (!data.findings.length) add(byId("findings"), "div", "No findings.", "finding none");
  byId("shared").hidden = !data.exchanges.length;
  for (const text of data.exchanges) add(byId("exchanges"), "li", text);
}

async function start() {
  drawHeader();
  Object.assign(byId("slider"), { min: first, max: last });
  const [timeline] = await Promise.all([drawTimeline(), drawMoment()]);
  timeline.on("plotly_click", (click) => choose(click.points[0].customdata));
  timeline.on("plotly_relayout", (change) => {
    if (!("xaxis.range[0]" in change || "xaxis.range[1]" in change)) return;
    const [from, to] = timeline.layout.xaxis.range.map(eventAt);
    zoom(from, Math.min(to + 1, last));
  });
  byId("axis").onchange = drawTimeline;
  byId("grouping").onchange = drawMoment;
  byId("filter").oninput = () => drawTable(liveRows(blocks));
  byId("slider").oninput = () => choose(Number(byId("slider").value));
  byId("reset-zoom").onclick = () => zoom(first, last);
  byId("to-peak").onclick = () => choose(totals.peak_event);
  byId("to-end").onclick = () => choose(last);
  document.body.dataset.readyAfterMs = Math.round(performance.now());
}

start();
