// A map of the pool's segments at the moment.

const MAP_COLUMNS = 80;
const MAP_ROWS = 24;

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

panels.push({ draw: drawSegments });
