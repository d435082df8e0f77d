"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const BLUE = "#1f63b5", RED = "#c92a2a", GREY = "#66788a", INK = "#1f2933";
const LEVELS = [BLUE, "#7b4bb7", "#0b8a80", "#b86e00"];
const SEVERITIES = { critical: RED, warning: "#e09112", info: "#8fa1b3" };
const KINDS = {
  under_coverage: RED, scores_larger: "#e09112", bias: "#7b4bb7", input_drift: "#0b8a80",
  over_coverage: BLUE, scores_smaller: "#8fa1b3",
};
const MOST_ROWS = 200, LEAST_EVIDENCE = 1e-8;
const CONFIG = { responsive: true, displaylogo: false, modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]] };
const AXIS = { gridcolor: "#eceff2", zeroline: false, automargin: true };
const LAYOUT = { font: { family: "system-ui, sans-serif", size: 12, color: INK }, hoverlabel: { align: "left", namelength: -1 } };

const byId = (id) => document.getElementById(id);
const percent = (share) => (share === null ? "–" : `${+(100 * share).toPrecision(3)}%`);
const whole = (count) => count.toLocaleString("en");
const levelColour = (index) => LEVELS[index % LEVELS.length];
// Plotly reads tags and entities in its strings.
const plain = (text) => text.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
const wrapped = (text) => text.match(/.{1,70}(\s|$)|.{1,70}/gu).map(plain).join("<br>");
const line = (x, y, name, color, more = {}) => ({ x, y, name, mode: "lines", line: { color, width: 1.5 }, ...more });
const rule = (y, color, yref = "y") => ({
  type: "line", xref: "paper", x0: 0, x1: 1, yref, y0: y, y1: y, line: { color, width: 1, dash: "dash" },
});

function append(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

// One closed shape for each unbroken run, so that a gap stays a gap.
function ribbon(x, lower, upper, color) {
  const xs = [], ys = [];
  let run = [];
  for (let i = 0; i <= x.length; i++) {
    if (i < x.length && lower[i] !== null && upper[i] !== null) run.push(i);
    else if (run.length) {
      const back = [...run].reverse();
      xs.push(...run.map((j) => x[j]), ...back.map((j) => x[j]), null);
      ys.push(...run.map((j) => lower[j]), ...back.map((j) => upper[j]), null);
      run = [];
    }
  }
  return { x: xs, y: ys, mode: "lines", line: { width: 0 }, fill: "toself", fillcolor: color, hoverinfo: "skip", showlegend: false };
}

function bandPanel({ band }, x, text) {
  const misses = (y) => ({ x, y, text, name: "miss", mode: "markers", marker: { color: RED, size: 4.5 }, showlegend: false });
  return {
    title: data.flags ? "<b>Anomaly score</b>, with the flags in red"
      : `<b>${plain(data.target)}</b> in its ${percent(1 - data.epsilons[0])} region, with the misses in red`,
    height: 230,
    traces: [
      ribbon(x, band.lower, band.upper, "#1f63b540"),
      line(x, band.label, "label", INK, { text, line: { color: INK, width: 1 }, connectgaps: true, showlegend: false }),
      misses(band.high),
      misses(band.low.map((low, i) => (low === band.high[i] ? null : low))),
    ],
  };
}

function ratePanel({ levels }, x, text) {
  const windows = levels.map((level, i) => (levels.length === 1 ? `${whole(level.window)} labels`
    : `<span style="color:${levelColour(i)}">${whole(level.window)} labels at ${percent(level.epsilon)}</span>`));
  return {
    title: (data.flags ? `<b>Share flagged</b> of the last ${whole(levels[0].window)} events;`
      : `<b>Error rate</b> over the last ${windows.join(", ")};`)
      + " the promise is dashed, and chance stays in the shade 99% of the time",
    height: 130,
    axis: { tickformat: ".1~%", rangemode: "tozero" },
    rules: levels.map((level, i) => [level.epsilon, levelColour(i)]),
    traces: levels.flatMap((level, i) => [
      ribbon(x, level.low, level.high, `${levelColour(i)}22`),
      line(x, level.rate, `ε = ${percent(level.epsilon)}`, levelColour(i), { text, showlegend: false }),
    ]),
  };
}

function sizePanel({ levels, band }, x, text) {
  return {
    title: band ? "<b>Region width</b>" : "<b>Set size</b>, in classes",
    height: band ? 80 : 130,
    axis: { rangemode: "tozero" },
    traces: levels.map((level, i) => line(x, level.size, `ε = ${percent(level.epsilon)}`, levelColour(i), { text, showlegend: false })),
  };
}

function evidencePanel({ evidence }, x, text) {
  return {
    title: "<b>Evidence</b> of each monitor, sampled; it alerts at the dashed threshold",
    height: 120,
    axis: { type: "log", range: [Math.log10(LEAST_EVIDENCE) - 0.4, 0.6], dtick: 4, exponentformat: "power" },
    rules: [[1, INK]],
    traces: Object.entries(evidence).map(([kind, shares]) => {
      const y = shares.map((share) => (share === null ? null : Math.min(Math.max(share, LEAST_EVIDENCE), 1)));
      return line(x, y, kind, KINDS[kind], { text, connectgaps: true, mode: "lines+markers", marker: { size: 3 } });
    }),
  };
}

function incidentPanel({ incidents }) {
  const kinds = [...new Set([...Object.keys(KINDS), ...incidents.map((one) => one.kind)])]
    .filter((kind) => incidents.some((one) => one.kind === kind));
  return {
    title: "<b>Incidents</b>, from the estimated change to their end; ◆ is the alert",
    height: 8 + 20 * kinds.length,
    axis: { tickvals: kinds.map((_, i) => -i), ticktext: kinds, range: [0.4 - kinds.length, 0.6], fixedrange: true },
    traces: incidents.map((one) => ({
      x: [one.start, one.raised, one.end],
      y: Array(3).fill(-kinds.indexOf(one.kind)),
      mode: "lines+markers",
      line: { color: SEVERITIES[one.severity], width: 7 },
      marker: { symbol: "diamond", size: [0, 9, 0], color: INK, opacity: 1 },
      text: wrapped(one.message),
      hoverinfo: "text",
      showlegend: false,
    })),
  };
}

function drawTimeline(chart) {
  const x = chart.times.map((_, i) => Math.min(chart.first + i * chart.width + (chart.width - 1) / 2, chart.last));
  const text = chart.times.map((time) => (time === null ? "" : new Date(1000 * time).toUTCString()));
  const panels = [chart.band && bandPanel, ratePanel, !data.flags && sizePanel, evidencePanel, chart.incidents.length && incidentPanel]
    .filter(Boolean).map((panel) => panel(chart, x, text));
  const gap = 34, total = panels.reduce((sum, panel) => sum + panel.height + gap, 0);
  const pad = 0.005 * (chart.last - chart.first) + 0.5;
  const layout = {
    ...LAYOUT, height: total + 80, margin: { l: 60, r: 10, t: 4, b: 76 }, annotations: [],
    legend: { orientation: "h", y: -46 / total, yanchor: "top" },
    xaxis: {
      ...AXIS, anchor: `y${panels.length}`, range: [chart.first - pad, chart.last + pad],
      title: { text: "event", standoff: 4 }, hoverformat: ",.0f",
    },
    // Only the events that raised the alert: an incident stays open well after them.
    shapes: chart.incidents.filter((one) => one.severity === "critical").map((one) => ({
      type: "rect", x0: one.start, x1: one.raised, yref: "paper", y0: 0, y1: 1 - gap / total,
      fillcolor: `${RED}22`, line: { width: 0 }, layer: "below",
    })),
  };
  let top = total;
  const traces = panels.flatMap((panel, i) => {
    const number = i ? i + 1 : "";
    top -= gap;
    layout[`yaxis${number}`] = { ...AXIS, domain: [(top - panel.height) / total, top / total], ...panel.axis };
    layout.annotations.push({
      text: panel.title, xref: "paper", x: 0, xanchor: "left", yref: "paper", y: top / total, yanchor: "bottom", showarrow: false,
    });
    layout.shapes.push(...(panel.rules ?? []).map(([y, color]) => rule(y, color, `y${number}`)));
    top -= panel.height;
    return panel.traces.map((trace) => ({ ...trace, yaxis: `y${number}` }));
  });
  byId("timeline").style.height = `${layout.height}px`;
  Plotly.newPlot("timeline", traces, layout, CONFIG);
}

function listIncidents({ incidents }) {
  const list = byId("incidents");
  list.replaceChildren();
  if (!incidents.length) append(list, "p", "None.");
  for (const one of incidents) {
    const item = append(list, "details", "", one.severity), head = append(item, "summary");
    item.open = one === incidents.find(({ severity }) => severity === "critical") || incidents.length <= 4;
    append(head, "b", `${one.severity}: ${one.kind}`);
    head.append(` ${one.when}`, one.count > 1 ? ` (${whole(one.count)} incidents; the first is explained)` : "");
    append(item, "p", one.message);
    const reasons = append(item, "ul", "", "note");
    for (const reason of one.why) append(reasons, "li", reason);
  }
}

let chosen = 0;

function listKeys() {
  const body = byId("keys"), wanted = byId("find").value.toLowerCase();
  const found = data.keys.filter(([name]) => name.toLowerCase().includes(wanted));
  body.replaceChildren();
  for (const [name, chart, tooMany, scored, rates, lapses, incidents] of found.slice(0, MOST_ROWS)) {
    const row = append(body, "tr", "", chart === chosen ? "chosen" : "");
    if (chart === null) append(row, "td", name);
    else append(append(row, "td"), "button", name).onclick = () => choose(chart);
    append(row, "td", whole(scored));
    for (const rate of rates) append(row, "td", percent(rate), tooMany ? "critical" : "");
    append(row, "td", whole(lapses), lapses ? "critical" : "");
    append(row, "td", whole(incidents));
  }
  if (found.length > MOST_ROWS) append(append(body, "tr"), "td", `and ${whole(found.length - MOST_ROWS)} more: search by name`);
}

function choose(index) {
  const chart = data.charts[(chosen = index)];
  if (data.keys.length) {
    byId("key").textContent = byId("incident-key").textContent = `: ${chart.name}`;
    listKeys();
  }
  byId("thinning").textContent = chart.width === 1 ? ""
    : `Each point is the mean of ${whole(chart.width)} events${chart.band ? ", with their highest and lowest miss" : ""}.`;
  drawTimeline(chart);
  listIncidents(chart);
}

function drawSmall(id, traces, x, y, more = {}) {
  if (!byId(id)) return;
  byId(id).style.height = "290px";
  Plotly.newPlot(id, traces, {
    ...LAYOUT, margin: { l: 55, r: 10, t: 26, b: 45 }, showlegend: false, legend: { orientation: "h", y: 1, yanchor: "bottom" },
    xaxis: { ...AXIS, ...x }, yaxis: { ...AXIS, rangemode: "tozero", ...y }, ...more,
  }, CONFIG);
}

const titled = (text, more = {}) => ({ title: { text }, ...more });

function drawPValues(counts) {
  const bars = { type: "bar", x: counts.map((_, i) => (i + 0.5) / counts.length), y: counts, marker: { color: BLUE } };
  const even = counts.reduce((sum, count) => sum + count) / counts.length;
  drawSmall("p-values", [bars], titled("p-value"), titled("labels"), { bargap: 0.06, shapes: [rule(even, INK)] });
}

function drawClasses({ names, counts, rates }) {
  const x = names.map((_, i) => i), hovertext = names.map((name, i) => `${plain(name)}: ${whole(counts[i])} labels`);
  const bars = rates.map((y, i) => ({
    type: "bar", x, y, hovertext, name: `ε = ${percent(data.epsilons[i])}`, marker: { color: levelColour(i) },
  }));
  drawSmall("classes", bars, { tickvals: x, ticktext: names.map(plain) }, titled("missed", { tickformat: ".1~%" }), {
    showlegend: bars.length > 1, shapes: data.epsilons.map((epsilon) => rule(epsilon, INK)),
  });
}

function drawBinary({ risk_curve: risk, roc }) {
  const curves = Object.entries({ prior: GREY, recalibrated: "#e09112", model: BLUE })
    .map(([name, color]) => line(risk.cost, risk[name], name, color));
  drawSmall("risk", curves, titled("cost c of a false positive; a false negative costs 1 − c"), titled("mean cost"), { showlegend: true });
  if (!roc) return;
  const traces = [line([0, 1], [0, 1], "guess", GREY), line(roc.false_positive_rate, roc.true_positive_rate, "model", BLUE)];
  drawSmall("roc", traces, titled("false positive rate"), titled("true positive rate"));
}

if (data.keys.length) {
  byId("find").oninput = listKeys;
  listKeys();
}
if (data.charts.length) choose(0);
drawPValues(data.p_values);
if (data.classes) drawClasses(data.classes);
if (data.binary) drawBinary(data.binary);
