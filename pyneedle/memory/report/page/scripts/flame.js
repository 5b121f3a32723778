// The moment's blocks as a flame graph.

const modulePath = (site) => (site.module ? site.module.split(".") : ["(no module)"]);
const GROUPINGS = {
  stack: (site) =>
    site.stack.length
      ? site.stack.map((frame) => `${data.frames[frame].name} ${placeOf(frame)}`).reverse()
      : ["(before the trace)"],
  line: (site) => [lineOf(site.stack) || "(before the trace)"],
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
    customdata: boxes.map((box) => percent(box.bytes, boxes[0].bytes)),
    hovertemplate: "%{label}<br>%{text}, %{customdata}<extra></extra>",
    branchvalues: "total",
    leaf: { opacity: 1 },
    tiling: { orientation: "v", flip: "y" },
    pathbar: { visible: false },
  };
  const layout = { margin: NO_MARGIN, uniformtext: { minsize: 10, mode: "hide" } };
  return Plotly.react("flame", [trace], layout, CONFIG);
}

panels.push({
  start() {
    byId("grouping").onchange = () => drawFlame(liveRows(blocks));
  },
  draw: drawFlame,
});
