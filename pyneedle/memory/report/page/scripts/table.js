// The moment's blocks as a table, which can be filtered and grouped.

const MAX_TABLE_ROWS = 200;
const holders = new Map(data.holders.map(([id, holder]) => [id, holder]));

function fateOf(row) {
  if (blocks.died[row] <= last) return `released ${lineOf(data.stacks[blocks.release[row]])}`;
  return holders.has(blocks.id[row]) ? `the end, held by ${holders.get(blocks.id[row])}` : "the end";
}

/** The columns of text, each with what a group says if its members differ in it. */
const COLUMNS = { role: "roles", tensor: "shapes", op: "ops", module: "modules", line: "lines", saver: "ops", fate: "kinds" };

function entryOf(rows) {
  const site = siteOf(rows[0]);
  const { role, op, module, saved_by: saver } = site;
  const texts = { role, tensor: contentsOf(site), op, module, line: lineOf(site.stack), saver, fate: fateOf(rows[0]) };
  const stack = site.stack.map((frame) => data.frames[frame]).map(({ path, line, name }) => `${path}:${line} in ${name}`);
  return { texts, stack, blocks: rows.length, bytes: sumOf(blocks, rows) };
}

function totalOf(entries) {
  const sum = (field) => entries.reduce((total, entry) => total + entry[field], 0);
  return { blocks: sum("blocks"), bytes: sum("bytes") };
}

function merged(entries) {
  const texts = Object.entries(COLUMNS).map(([column, plural]) => {
    const distinct = new Set(entries.map((entry) => entry.texts[column]).filter(Boolean));
    const isPartial = distinct.size === 1 && entries.some((entry) => !entry.texts[column]);
    const [only = ""] = distinct;
    return [column, distinct.size > 1 ? `(${count(distinct.size)} ${plural})` : isPartial ? `${only} (some)` : only];
  });
  const lines = new Set(entries.map((entry) => entry.stack[0]).filter(Boolean));
  return { ...totalOf(entries), texts: Object.fromEntries(texts), stack: lines.size === 1 ? [...lines] : [] };
}

function addRow(entry) {
  const row = add(byId("allocations"), "tr");
  row.title = entry.stack.join("\n");
  add(row, "td", formatBytes(entry.bytes));
  add(row, "td", count(entry.blocks));
  for (const column of Object.keys(COLUMNS)) {
    const cell = add(row, "td");
    // A long name wraps after its dots and slashes.
    for (const part of entry.texts[column].split(/(?<=[./])(?=\D)/)) cell.append(part, document.createElement("wbr"));
  }
  if (roles.includes(entry.texts.role)) addSwatch(row.cells[2], colourOf(entry.texts.role));
}

function drawTable(rows) {
  const [wanted, column] = [byId("filter").value.trim().toLowerCase(), byId("table-grouping").value];
  const searchedText = (entry) => [...Object.values(entry.texts), entry.stack[0]?.split(" in ")[0]].join(" ");
  const matches = [...Map.groupBy(rows, (row) => `${blocks.site[row]} ${fateOf(row)}`).values()]
    .map(entryOf)
    .filter((entry) => searchedText(entry).toLowerCase().includes(wanted));
  const entries = column ? [...Map.groupBy(matches, (entry) => entry.texts[column]).values()].map(merged) : matches;
  entries.sort((a, b) => b.bytes - a.bytes);
  byId("allocations").replaceChildren();
  entries.slice(0, MAX_TABLE_ROWS).forEach(addRow);

  const [total, all] = [totalOf(matches), sumOf(blocks, rows)];
  const share = wanted ? `, ${percent(total.bytes, all)} of the ${formatBytes(all)} live` : "";
  byId("table-total").textContent = `${formatBytes(total.bytes)} in ${counted(total.blocks, "block")}${share}`;
  const hidden = entries.length - MAX_TABLE_ROWS;
  byId("table-note").textContent = hidden > 0 ? `The total includes ${counted(hidden, "smaller row")}, not shown.` : "";
}

panels.push({
  start() {
    byId("filter").oninput = byId("table-grouping").onchange = () => drawTable(liveRows(blocks));
  },
  draw: drawTable,
});
