// Live bytes by role through the run. A level lasts from its event until the next.

const TIMELINE_COLUMNS = 480;
// A limit that nothing ran into is drawn only up to this multiple of the peak, or all else would be flat.
const NEAR_LIMIT = 4;

const roleLevels = roles.map((role) => levels(blocks, (row) => siteOf(row).role === role));
const byTime = () => byId("axis").value === "time";
const xOf = (event) => (byTime() ? data.times_us[event - first] / 1e6 : event);
const xOfMark = (event, seconds) => (byTime() && seconds !== undefined ? seconds : xOf(event));
const wholeRange = () => [xOf(first), byTime() ? totals.elapsed_ns / 1e9 : last + 1];
/** What the horizontal axis shows, in its own unit. */
let shownRange;

/** The last event at or before `x`. */
function eventAt(x) {
  let [low, high] = [first, last];
  while (low < high) {
    const middle = Math.ceil((low + high) / 2);
    if (xOf(middle) <= x) low = middle;
    else high = middle - 1;
  }
  return low;
}

/** Of each column's events: the lowest, the highest and the last, whose level goes on beyond it. */
function sampledPoints() {
  const [left, right] = shownRange;
  const points = [{ x: left, event: eventAt(left) }];
  for (let column = 1; column <= TIMELINE_COLUMNS; column++) {
    const start = points.at(-1).event + 1;
    const end = eventAt(left + ((right - left) * column) / TIMELINE_COLUMNS);
    if (end < start) continue;
    let [low, high] = [end, end];
    for (let event = start; event < end; event++) {
      if (liveAfter(event) < liveAfter(low)) low = event;
      if (liveAfter(event) > liveAfter(high)) high = event;
    }
    for (const event of new Set([Math.min(low, high), Math.max(low, high), end])) points.push({ x: xOf(event), event });
  }
  return [...points, { x: right, event: eventAt(right) }];
}

const markedFailures = failures.filter((failure) => first <= failure.event && failure.event <= last);
const xOfFailure = (failure) => xOfMark(failure.event, momentOf(failure).seconds);
const wasReached = (limit) =>
  failures.some((failure) => ["memory_limit", "fragmentation"].includes(failure.cause) && failure.limit_bytes === limit.bytes);
const drawnLimits = new Set(limits.filter((limit) => limit.bytes <= NEAR_LIMIT * totals.peak_reserved_bytes || wasReached(limit)));
const highestLevel = [...drawnLimits].reduce((most, limit) => Math.max(most, limit.bytes), totals.peak_reserved_bytes);
const wantedLevel = (failure) => liveAfter(failure.event) + failure.bytes;
/** A request can be of any size, so its mark stops here. */
const markedLevel = (failure) => Math.min(wantedLevel(failure), 2 * highestLevel || Infinity);
const topLevel = Math.max(highestLevel, ...markedFailures.map(markedLevel));
const yOf = (bytes) => bytes / 1024 ** unitOf(topLevel);

function limitSeries() {
  const xs = limits.map((limit) => xOfMark(Math.max(limit.event, first), limit.time_ns / 1e9));
  const stretches = limits.flatMap((limit, i) => {
    const y = yOf(limit.bytes);
    return drawnLimits.has(limit) ? [[xs[i], y], [xs[i + 1] ?? wholeRange()[1], y], [null, null]] : [];
  });
  const [x, y] = [0, 1].map((axis) => stretches.map((point) => point[axis]));
  return { name: "limit", x, y, mode: "lines", line: { color: ALARM, width: 1.5, dash: "dash" } };
}

/** A bar from what was live up to what was wanted. */
function failureSeries() {
  const symbolOf = (failure) => (markedLevel(failure) < wantedLevel(failure) ? "triangle-up" : "x");
  return {
    name: "out of memory",
    x: markedFailures.map(xOfFailure),
    y: markedFailures.map((failure) => yOf(markedLevel(failure))),
    error_y: {
      symmetric: false,
      array: markedFailures.map(() => 0),
      arrayminus: markedFailures.map((failure) => yOf(markedLevel(failure) - liveAfter(failure.event))),
      thickness: 4,
      width: 0,
      color: ALARM,
    },
    mode: "markers",
    marker: { color: ALARM, size: 11, symbol: markedFailures.map(symbolOf) },
    cliponaxis: false,
  };
}

function failureLabel(failure) {
  const [x, size] = [xOfFailure(failure), formatBytes(failure.bytes)];
  const isOnRight = x > (shownRange[0] + shownRange[1]) / 2;
  return {
    x,
    y: yOf(markedLevel(failure)),
    text: isOverBudget(failure) ? `the step needs ${size}, over its budget of ${formatBytes(failure.limit_bytes ?? 0)}` : `${size} refused`,
    showarrow: false,
    xanchor: isOnRight ? "right" : "left",
    xshift: isOnRight ? -8 : 8,
    font: { color: ALARM },
    bgcolor: "rgba(255, 255, 255, 0.85)",
  };
}

/** The cursor, and one label: those of several failures would overlap. */
function momentMarks() {
  const x = xOfMark(moment.event, moment.seconds);
  const cursor = { type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line: { color: INK, width: 1.5 } };
  const labelled = markedFailures.includes(moment.failure) ? [moment.failure] : markedFailures.slice(-1);
  return { shapes: moment.event < first ? [] : [cursor], annotations: labelled.map(failureLabel) };
}

function drawTimeline(range) {
  shownRange = range;
  const points = sampledPoints();
  const series = (name, levelAfter, line) => ({
    name,
    x: points.map((point) => point.x),
    y: points.map((point) => yOf(levelAfter(point.event))),
    mode: "lines",
    line: { shape: "hv", ...line },
  });
  const traces = roles.map((role, i) => ({
    ...series(role, roleLevels[i], { width: 0, color: COLOURS[i] }),
    stackgroup: "live",
    fillcolor: COLOURS[i],
  }));
  traces.push(series("reserved", reservedAfter, { width: 1.5, dash: "dot", color: INK }));
  if (drawnLimits.size) traces.push(limitSeries());
  if (markedFailures.length) traces.push(failureSeries());
  const layout = {
    margin: { l: 70, r: 10, t: 30, b: 40 },
    hovermode: false,
    legend: { orientation: "h", y: 1.14, traceorder: "normal" },
    xaxis: { title: { text: byTime() ? "seconds" : "event" }, range: [...range] },
    yaxis: { ticksuffix: ` ${UNITS[unitOf(topLevel)]}`, range: [0, 1.08 * yOf(topLevel || 1)], fixedrange: true },
    ...momentMarks(),
  };
  return Plotly.react("timeline", traces, layout, CONFIG);
}

/** The moment under the pointer, if any. Plotly would give the nearest point, which may be a later one. */
function momentUnder(pointer) {
  const area = byId("timeline").querySelector(".nsewdrag");
  if (pointer.target !== area) return null;
  const box = area.getBoundingClientRect();
  const x = shownRange[0] + ((pointer.clientX - box.left) / box.width) * (shownRange[1] - shownRange[0]);
  return { event: eventAt(x), seconds: byTime() ? x : undefined };
}

function drawTooltip(pointer) {
  const [tooltip, under] = [byId("tooltip"), momentUnder(pointer)];
  tooltip.hidden = !under;
  if (!under) return;
  tooltip.replaceChildren();
  add(tooltip, "strong", `Event ${count(under.event)}: ${formatBytes(liveAfter(under.event))} live`);
  roles.forEach((role, i) => {
    const bytes = roleLevels[i](under.event);
    if (bytes) addSwatch(add(tooltip, "div", `${role} ${formatBytes(bytes)}`), COLOURS[i]);
  });
  add(tooltip, "div", `${formatBytes(reservedAfter(under.event))} reserved`);
  const shift = pointer.clientX > innerWidth / 2 ? -tooltip.offsetWidth - 12 : 12;
  Object.assign(tooltip.style, { left: `${pointer.clientX + shift}px`, top: `${pointer.clientY + 12}px` });
}

panels.push({
  async start() {
    const timeline = await drawTimeline(wholeRange());
    timeline.on("plotly_relayout", (change) => {
      if (!("xaxis.range[0]" in change || "xaxis.range[1]" in change)) return;
      const [[left, right], [start, end]] = [timeline.layout.xaxis.range, wholeRange()];
      const range = [Math.max(left, start), Math.min(right, end)];
      drawTimeline(range[0] < range[1] ? range : wholeRange());
    });
    timeline.addEventListener("click", (pointer) => {
      const under = momentUnder(pointer);
      if (under) choose(under);
    });
    timeline.onmousemove = drawTooltip;
    timeline.onmouseleave = () => (byId("tooltip").hidden = true);
    byId("axis").onchange = byId("reset-zoom").onclick = () => drawTimeline(wholeRange());
  },
  draw: () => Plotly.relayout("timeline", momentMarks()),
});
