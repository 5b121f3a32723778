// The totals, the findings, and the controls that choose a moment.

function drawTotals() {
  byId("device").textContent = data.device;
  const lowestLimit = limits.reduce((lowest, limit) => Math.min(lowest, limit.bytes), Infinity);
  const figures = {
    "Peak live": formatBytes(totals.peak_live_bytes),
    "Peak reserved": formatBytes(totals.peak_reserved_bytes),
    ...(limits.length ? { Limit: formatBytes(lowestLimit) } : {}),
    "Live at the end": formatBytes(liveAfter(last)),
    Events: count(last),
    ...(totals.dropped_events ? { "Oldest events dropped": count(totals.dropped_events) } : {}),
    Duration: `${rounded(totals.elapsed_ns / 1e9, 2)} s`,
  };
  for (const [name, value] of Object.entries(figures)) {
    const figure = add(byId("totals"), "div");
    add(figure, "dt", name);
    add(figure, "dd", value);
  }
}

function drawFindings() {
  for (const finding of data.findings) {
    const [headline, ...details] = finding.message.split("\n");
    const card = add(byId("findings"), "div", "", "finding");
    const title = add(card, "div", "", "title");
    add(title, "strong", headline);
    add(card, "pre", details.join("\n"));
    if (!failures.includes(finding)) continue;
    card.classList.add("failure");
    if (isKept(finding.event)) add(title, "button", "Show this moment").onclick = () => choose(momentOf(finding));
    else add(title, "small", "The trace has dropped this moment.");
  }
  if (!data.findings.length) add(byId("findings"), "div", "No findings.", "finding none");
}

function nameOfMoment() {
  if (moment.failure) return isOverBudget(moment.failure) ? "when the step was refused" : "at the failed allocation";
  return moment.event === totals.peak_event ? "at the peak" : `at event ${count(moment.event)}`;
}

panels.push({
  start() {
    drawTotals();
    drawFindings();
    byId("shared").hidden = !data.exchanges.length;
    for (const text of data.exchanges) add(byId("exchanges"), "li", text);
    Object.assign(byId("slider"), { min: first, max: last });
    byId("slider").oninput = () => choose({ event: Number(byId("slider").value) });
    byId("to-peak").onclick = () => choose({ event: totals.peak_event });
    byId("to-end").onclick = () => choose({ event: last });
  },
  draw(rows) {
    for (const label of document.querySelectorAll(".when")) label.textContent = nameOfMoment();
    byId("slider").value = moment.event;
    byId("moment").textContent =
      `Event ${count(moment.event)}: ${formatBytes(sumOf(blocks, rows))} live in ` +
      `${counted(rows.length, "block")}, ${formatBytes(sumOf(segments, liveRows(segments)))} reserved`;
  },
});
