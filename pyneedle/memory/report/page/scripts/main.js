// Opens the page at the last failure, and otherwise at the peak.

async function start() {
  const failure = failures.findLast((each) => isKept(each.event));
  moment = failure ? momentOf(failure) : { event: totals.peak_event };
  await Promise.all(panels.map((panel) => panel.start?.()));
  await choose(moment);
  document.body.dataset.readyAfterMs = Math.round(performance.now());
}

start();
