// A panel for each plan that ran: its fill against its budget, and what it recomputes or splits.
// A level lasts from the start of its launch until the next.

const PLAN_COLUMNS = 600;
const OPEN_PLANS = 2;
const RECOMPUTED = "recomputed";
const BANDS = [...roles.map((role) => [role, colourOf(role)]), [RECOMPUTED, "#d55e00"]];
const PHASE_COLOURS = [colourOf("activation"), "#d55e00", colourOf("gradient"), colourOf("optimiser state")];

class PlanPanel {
  constructor(plan, number) {
    this.plan = plan;
    this.root = byId("plans").appendChild(byId("plan-template").content.firstElementChild.cloneNode(true));
    this.chart = Object.assign(this.part("chart"), { id: `plan-${number}` });
    this.length = Math.max(plan.launches.cost.length, 1);
    this.total = this.levels(() => true);
    this.peak = this.total.reduce((best, level, at) => (level > this.total[best] ? at : best), 0);
    this.launch = this.peak;
    const bound = plan.budget_bytes === null ? "with no budget" : `of a budget of ${formatBytes(plan.budget_bytes)}`;
    this.part("name").textContent = `Plan of ${plan.name}`;
    this.part("figures").textContent = `${formatBytes(plan.step_bytes)} ${bound}, run ${counted(plan.replays, "time")}`;
  }

  part(name) {
    return this.root.querySelector(`.${name}`);
  }

  /** The bytes of the chosen blocks that are live at each launch. */
  levels(isChosen) {
    const { bytes, born, died } = this.plan.blocks;
    const level = new Float64Array(this.length + 1);
    bytes.forEach((size, row) => {
      if (!isChosen(row)) return;
      level[born[row]] += size;
      level[died[row]] -= size;
    });
    for (let at = 1; at < level.length; at++) level[at] += level[at - 1];
    return level.subarray(0, this.length);
  }

  bandOf(row) {
    const { blocks, sites } = this.plan;
    return blocks.is_recomputed[row] ? RECOMPUTED : sites[blocks.site[row]].role;
  }

  /** Where each launch starts on the axis, and where the last ends. */
  findEdges() {
    const edges = [0];
    const byWork = this.part("axis").value === "work";
    for (let at = 0; at < this.length; at++) edges.push(edges[at] + ((byWork && this.plan.launches.cost[at]) || 1));
    this.edges = byWork ? edges.map((edge) => (100 * edge) / edges.at(-1)) : edges;
  }

  launchAt(x) {
    return Math.min(Math.max(this.edges.findLastIndex((edge) => edge <= x), 0), this.length - 1);
  }

  /** The launches that start in each column. */
  columns() {
    const columnOf = (at) => Math.floor((this.edges[at] / this.edges.at(-1)) * PLAN_COLUMNS);
    return [...Map.groupBy(this.total.keys(), columnOf).values()];
  }

  fillSeries(columns, yOf) {
    const extreme = (launches, sign) => launches.reduce((a, b) => (sign * this.total[b] > sign * this.total[a] ? b : a));
    const drawn = columns.flatMap((all) => [...new Set([extreme(all, -1), extreme(all, 1), all.at(-1)])].sort((a, b) => a - b));
    const x = [0, ...drawn.slice(1).map((at) => this.edges[at]), this.edges.at(-1)];
    return this.bands.map(({ name, colour, level }) => ({
      name,
      x,
      y: [...drawn, drawn.at(-1)].map((at) => yOf(level[at])),
      mode: "lines",
      line: { shape: "hv", width: 0, color: colour },
      stackgroup: "live",
      fillcolor: colour,
    }));
  }

  /** A lane for each phase, marked in every column in which the phase has a launch. */
  phaseSeries(columns) {
    const { phase } = this.plan.launches;
    const lanes = data.phases.map((name, number) => {
      const spans = [];
      for (const launches of columns) {
        const own = launches.filter((at) => phase[at] === number);
        if (!own.length) continue;
        if (spans.at(-1)?.[1] === own[0]) spans.at(-1)[1] = own.at(-1) + 1;
        else spans.push([own[0], own.at(-1) + 1]);
      }
      const colour = PHASE_COLOURS[number];
      return {
        name,
        type: "bar",
        orientation: "h",
        yaxis: "y2",
        y: spans.map(() => name),
        base: spans.map(([start]) => this.edges[start]),
        x: spans.map(([start, end]) => this.edges[end] - this.edges[start]),
        marker: { color: colour, line: { width: 0.5, color: colour } },
        showlegend: false,
      };
    });
    return lanes.filter((lane) => lane.x.length);
  }

  cursor() {
    const x = (this.edges[this.launch] + this.edges[this.launch + 1]) / 2;
    return [{ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line: { color: INK, width: 1.5 } }];
  }

  drawChart() {
    this.findEdges();
    const { budget_bytes: budget, step_bytes: step } = this.plan;
    const showsBudget = budget !== null && budget <= NEAR_LIMIT * step;
    const top = Math.max(step, showsBudget ? budget : 0, 1);
    const yOf = (bytes) => bytes / 1024 ** unitOf(top);
    const range = [0, this.edges.at(-1)];
    const rule = (name, bytes, line) => ({ name, x: [...range], y: [yOf(bytes), yOf(bytes)], mode: "lines", line });
    const columns = this.columns();
    const traces = [...this.fillSeries(columns, yOf), ...this.phaseSeries(columns)];
    traces.push(rule("arena and results", step, { color: INK, width: 1.5, dash: "dot" }));
    if (showsBudget) traces.push(rule("budget", budget, { color: ALARM, width: 2, dash: "dash" }));
    const text = `budget ${formatBytes(budget ?? 0)}${showsBudget ? "" : ", far above"}`;
    const label = { text, x: 0, y: yOf(top), xanchor: "left", yanchor: "bottom", showarrow: false, font: { color: ALARM } };
    const byWork = this.part("axis").value === "work";
    const layout = {
      margin: { l: 90, r: 20, t: 30, b: 48 },
      hovermode: false,
      showlegend: true,
      barmode: "overlay",
      legend: { orientation: "h", y: 1, yanchor: "bottom", traceorder: "normal" },
      xaxis: {
        title: { text: byWork ? "share of the step's estimated time" : "launch" },
        ticksuffix: byWork ? "%" : "",
        range,
        anchor: "y2",
        fixedrange: true,
      },
      yaxis: { ticksuffix: ` ${UNITS[unitOf(top)]}`, range: [0, 1.12 * yOf(top)], domain: [0.26, 1], fixedrange: true },
      yaxis2: { type: "category", autorange: "reversed", dtick: 1, domain: [0, 0.22], fixedrange: true },
      shapes: this.cursor(),
      annotations: budget === null ? [] : [label],
    };
    return Plotly.react(this.chart, traces, layout, CONFIG);
  }

  drawSavings() {
    const { savings, extra_work: work } = this.plan;
    const sum = (field) => savings.reduce((total, saving) => total + saving[field], 0);
    const done = [[sum("recomputed_bytes"), RECOMPUTED], [sum("split_bytes"), "split by rows"]]
      .filter(([bytes]) => bytes)
      .map(([bytes, how]) => `${formatBytes(bytes)} ${how}`);
    this.part("savings-total").textContent = savings.length
      ? `${done.join(" and ")}, for about ${percent(Math.max(work, 0), 1)} more work`
      : "Nothing is recomputed or split.";
    this.part("savings").closest(".scrolled").hidden = !savings.length;
    const size = (bytes) => (bytes ? formatBytes(bytes) : "");
    for (const saving of savings) {
      const slices = saving.slices ? `${count(saving.slices)}, of up to ${formatBytes(saving.slice_bytes)}` : "";
      const cells = [size(saving.recomputed_bytes), size(saving.split_bytes), slices, saving.module, saving.place, saving.ops.join(", ")];
      const row = add(this.part("savings"), "tr");
      for (const text of cells) add(row, "td", text);
    }
  }

  drawLive() {
    const { blocks, sites, launches, kernels } = this.plan;
    const at = this.launch;
    const rows = [...blocks.born.keys()].filter((row) => blocks.born[row] <= at && at < blocks.died[row]);
    const notesOf = (row) =>
      [
        blocks.is_result[row] && "a result",
        blocks.is_recomputed[row] && RECOMPUTED,
        blocks.is_slice[row] && `a slice of ${formatBytes(blocks.whole_bytes[row])}`,
        blocks.is_among_results[row] && !blocks.is_result[row] && "in the gradients' block",
      ]
        .filter(Boolean)
        .join(", ");
    const groups = [...Map.groupBy(rows, (row) => `${blocks.site[row]} ${notesOf(row)}`).values()]
      .map((group) => ({ group, bytes: sumOf(blocks, group) }))
      .sort((a, b) => b.bytes - a.bytes);
    this.part("live").replaceChildren();
    for (const { group, bytes } of groups.slice(0, MAX_TABLE_ROWS)) {
      const site = sites[blocks.site[group[0]]];
      const row = add(this.part("live"), "tr");
      const cells = [site.role, contentsOf(site), site.op, site.module, lineOf(site.stack), notesOf(group[0])];
      for (const text of [formatBytes(bytes), count(group.length), ...cells]) add(row, "td", text);
      addSwatch(row.cells[2], new Map(BANDS).get(this.bandOf(group[0])));
    }
    const hidden = groups.length - MAX_TABLE_ROWS;
    const work = at < launches.kernel.length ? ` (${kernels[launches.kernel[at]]}, ${data.phases[launches.phase[at]]})` : "";
    this.part("launch").value = at;
    this.part("live-total").textContent =
      `Launch ${count(at)}${work}: ${formatBytes(sumOf(blocks, rows))} in ${counted(rows.length, "block")}` +
      (hidden > 0 ? `, with ${counted(hidden, "smaller row")} not shown` : "");
  }

  choose(launch) {
    this.launch = launch;
    this.drawLive();
    return Plotly.relayout(this.chart, { shapes: this.cursor() });
  }

  /** A closed panel is drawn when it is first opened. */
  async open() {
    if (this.bands) return;
    this.root.querySelector("details").open = true;
    this.bands = BANDS.map(([name, colour]) => ({ name, colour, level: this.levels((row) => this.bandOf(row) === name) })).filter(
      (band) => band.level.some(Boolean),
    );
    this.part("launch").max = this.length - 1;
    this.part("launch").oninput = () => this.choose(Number(this.part("launch").value));
    this.part("fullest").onclick = () => this.choose(this.peak);
    this.part("axis").onchange = () => this.drawChart();
    this.chart.addEventListener("click", (pointer) => {
      const box = this.chart.querySelector(".nsewdrag").getBoundingClientRect();
      const share = (pointer.clientX - box.left) / box.width;
      if (0 <= share && share <= 1 && pointer.clientY >= box.top) this.choose(this.launchAt(share * this.edges.at(-1)));
    });
    this.drawSavings();
    this.drawLive();
    await this.drawChart();
  }
}

panels.push({
  start() {
    const all = (data.plans ?? []).map((plan, number) => new PlanPanel(plan, number));
    for (const panel of all) panel.root.querySelector("details").ontoggle = () => panel.open();
    if (data.other_replays) add(byId("plans"), "div", `Smaller plans ran ${counted(data.other_replays, "time")}.`, "finding none");
    return Promise.all(all.slice(0, OPEN_PLANS).map((panel) => panel.open()));
  },
});
