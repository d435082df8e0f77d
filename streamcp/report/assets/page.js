// The tables and lists, the small charts, and the key that the address names.

const MOST_ROWS = 200;
const timeline = data.charts.length ? new Timeline(byId("timeline"), byId("zoom")) : null;

function listIncidents(list, incidents, chart, none) {
  list.replaceChildren();
  if (!incidents.length) append(list, "li", none);
  for (const one of incidents) {
    const item = append(list, "li", "", one.severity);
    append(item, "button", `${one.severity}: ${one.kind}`).onclick = () => chart.visit(one);
    item.append(` ${one.when}`);
    append(item, "p", one.message);
    const reasons = append(item, "ul", "", "note");
    for (const reason of one.why) append(reasons, "li", reason);
  }
}

function markChosen() {
  for (const button of byId("keys").querySelectorAll("button")) button.ariaCurrent = button.textContent === timeline.chart?.name;
}

function listKeys() {
  const body = byId("keys"), wanted = byId("find").value.trim();
  const found = data.keys.filter(([name]) => name.toLowerCase().includes(wanted.toLowerCase()));
  body.replaceChildren();
  for (const [name, chart, tooMany, scored, levels, lapses, incidents] of found.slice(0, MOST_ROWS)) {
    const row = append(body, "tr");
    if (chart === null) append(row, "td", name);
    else append(append(row, "td"), "button", name).onclick = () => chooseAndName(data.charts[chart]);
    append(row, "td", whole(scored));
    for (const [rate, size] of levels) {
      append(row, "td", percent(rate), tooMany ? "critical" : "");
      if (!data.flags) append(row, "td", brief(size));
    }
    append(row, "td", whole(lapses), lapses ? "critical" : "");
    append(row, "td", whole(incidents));
  }
  byId("found").textContent = !found.length ? `No key matches “${wanted}”.`
    : found.length > MOST_ROWS ? `Showing ${MOST_ROWS} of ${whole(found.length)}. Search for the others.` : "";
  markChosen();
}

function choose(chart) {
  if (chart === timeline.chart) return;
  timeline.open(chart);
  listIncidents(byId("incidents"), chart.incidents, timeline, "None.");
  if (!data.keys.length) return;
  for (const heading of document.querySelectorAll("span.key")) heading.textContent = `: ${chart.name}`;
  markChosen();
}

function chooseAndName(chart) {
  choose(chart);
  location.hash = new URLSearchParams({ key: chart.name });
}

function followAddress() {
  const name = new URLSearchParams(location.hash.slice(1)).get("key"), named = data.charts.find((chart) => chart.name === name);
  choose(named ?? data.charts[0]);
  if (name === null || named || !data.keys.length) return;
  byId("find").value = name;  // it has no chart, but may have a row
  listKeys();
}

function drawPValues(element, counts) {
  const even = counts.reduce((sum, count) => sum + count) / counts.length;
  const plot = new Plot(element, "Count of p-values", 200, [["expected", "dashed", INK]]);
  keepDrawn(element, () => {
    plot.frame({ range: [0, 1], name: "p-value" }, { range: fromZero(counts) });
    plot.boxes(counts.map((count, i) => [(i + 0.04) / counts.length, (i + 0.96) / counts.length, 0, count]), "band", QUIET);
    plot.rule(even, INK);
  });
}

// Each curve has a name, a class of mark, and its x and y values.
function drawCurves(element, name, axis, curves) {
  const plot = new Plot(element, name, 200, curves.map(([own, mark]) => [own, mark, INK]));
  keepDrawn(element, () => {
    plot.frame({ range: [0, 1], name: axis }, { range: fromZero(curves.flatMap((curve) => curve[3])) });
    for (const [, mark, xs, ys] of curves) plot.line(xs.map((x, i) => [x, ys[i]]), mark, INK);
  });
}

if (data.keys.length) {
  byId("find").oninput = listKeys;
  listKeys();
}
if (timeline) {
  onhashchange = followAddress;
  followAddress();
}
if (data.fleet) {
  listIncidents(byId("fleet-incidents"), data.fleet.incidents, new FleetPicture(byId("fleet"), data.fleet), "No incident over all keys.");
}
if (byId("p-values")) drawPValues(byId("p-values"), data.p_values);
if (data.binary) {
  const { risk_curve: risk, roc } = data.binary;
  drawCurves(byId("risk"), "Mean cost", "cost c of a false positive; a false negative costs 1 − c", [
    ["model", "line", risk.cost, risk.model], ["recalibrated", "dotted", risk.cost, risk.recalibrated], ["no model", "dashed", risk.cost, risk.prior],
  ]);
  if (roc) {
    drawCurves(byId("roc"), "True positive rate", "false positive rate", [
      ["model", "line", roc.false_positive_rate, roc.true_positive_rate], ["a guess", "dashed", [0, 1], [0, 1]],
    ]);
  }
}
