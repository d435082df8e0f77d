// One key's charts, which share an x axis and its zoom.

const FEWEST_IN_VIEW = 10, LANE = 30, BAR = 0.52;  // a lane's height, and the share of it below its name
const severityColour = (severity) => ({ critical: RED, warning: "var(--amber)" })[severity] ?? QUIET;
const LEVELS = data.epsilons.map((_, level) => level);
const WIDEST_FIRST = LEVELS.toSorted((a, b) => data.epsilons[a] - data.epsilons[b]);
const missColour = (level) => (level === WIDEST_FIRST[0] ? RED : level === WIDEST_FIRST.at(-1) ? "var(--card)" : levelColour(level));

function padded(values) {
  const finite = values.filter(Number.isFinite), low = Math.min(...finite), high = Math.max(...finite);
  if (!finite.length) return [0, 1];
  const margin = Math.max(0.05 * (high - low), 1e-12 * Math.abs(low)) * (high > low) || 0.1 * Math.abs(low) || 1;
  return [low - margin, high + margin];
}

const fromZero = (values) => [0, 1.08 * Math.max(0, ...values.filter(Number.isFinite)) || 1];

// The misses of a step that its band, which may be a mean, leaves outside. Of many, the highest and the lowest.
function dotsOf({ misses, levels }) {
  const outside = misses.map((miss) => ({ ...miss, level: WIDEST_FIRST.find((level) => Math.floor(miss.mask / 2 ** level) % 2) }))
    .filter(({ label, level }) => label !== null && !(levels[level].size !== null && levels[level].lower < label && label < levels[level].upper))
    .sort((a, b) => a.label - b.label);
  return outside.filter((_, i) => i === 0 || i === outside.length - 1);
}

const regionPanel = {
  id: "regions",
  name: data.flags ? "Anomaly score" : `${data.target} and its regions`,
  height: 230,
  legend: data.flags ? [["score", "label"], ["flagged", "miss", RED], ["warm-up", "shade", QUIET]] : [
    ["label", "label"],
    ...LEVELS.map((level) => [`${levelName(level)} region`, "band", levelColour(level)]),
    ...LEVELS.map((level) => [LEVELS.length > 1 ? `missed the ${levelName(level)} region` : "miss", "miss", missColour(level)]),
    ["warm-up or unbounded", "shade", QUIET],
  ],
  draw(plot, x, { steps }) {
    const dots = steps.flatMap(dotsOf);
    // A few vast regions would flatten all else, so they may run off the chart.
    const ends = steps.flatMap(({ levels }) => levels.flatMap(({ lower, upper }) => [lower, upper])).filter(Number.isFinite).sort((a, b) => a - b);
    const cut = Math.floor(ends.length / 100);
    plot.frame(x, { range: padded([ends[cut], ends.at(-1 - cut), ...[...steps, ...dots].map(({ label }) => label)]) });
    for (const level of WIDEST_FIRST) {
      const banded = steps.filter(({ levels }) => levels[level].size !== null);
      plot.boxes(banded.map(({ low, high, levels }) => [low, high, levels[level].lower, levels[level].upper]), "band", levelColour(level)).dataset.level = level;
    }
    plot.line(steps.filter(({ count }) => count).map(({ middle, label }) => [middle, label]), "label");
    for (const { seq, label, level } of dots) plot.dot(seq, label, "miss", missColour(level)).dataset.level = level;
  },
};

const ratePanel = {
  id: "rate",
  name: data.flags ? "Share flagged" : "Error rate",
  height: 120,
  legend: [
    ...LEVELS.map((level) => [`at ${percent(data.epsilons[level])}`, "line", levelColour(level)]),
    ["promised", "dashed", INK], [`where chance keeps it ${percent(CHANCE)} of the time`, "shade", LEVELS.length > 1 ? INK : levelColour(0)],
  ],
  draw(plot, x, { steps, windows }) {
    plot.title.textContent = `${this.name} over the last ${[...new Set(windows)].map(whole).join(" and ")} ${data.flags ? "events" : "labels"}`;
    const shades = LEVELS.map((level) => steps.filter(({ levels }) => levels[level].over)
      .map(({ low, high, levels }) => [low, high, ...chanceRange(levels[level].over, data.epsilons[level])]));
    const rates = LEVELS.map((level) => steps.map(({ middle, levels }) => [middle, levels[level].rate]));
    plot.frame(x, { range: fromZero([...data.epsilons, ...[...shades.flat(), ...rates.flat()].map((own) => own.at(-1))]), text: percent });
    for (const level of LEVELS) {
      plot.boxes(shades[level], "shade", levelColour(level));
      plot.rule(data.epsilons[level], levelColour(level));
      plot.line(rates[level], "line", levelColour(level));
    }
  },
};

const sizePanel = (name) => ({
  id: "size",
  name,
  height: 90,
  legend: LEVELS.map((level) => [`${levelName(level)} region`, "line", levelColour(level)]),
  draw(plot, x, { steps }) {
    const sizes = LEVELS.map((level) => steps.filter(({ count }) => count).map(({ middle, levels }) => [middle, levels[level].size]));
    plot.frame(x, { range: fromZero(sizes.flat().map(([, size]) => size)) });
    for (const level of LEVELS) plot.line(sizes[level], "line", levelColour(level));
  },
});

// A lane for each kind of alert.
const monitorPanel = ({ incidents, evidence }, show) => {
  const kinds = [...new Set([...incidents.map(({ kind }) => kind), ...Object.keys(evidence)])];
  return kinds.length && {
    id: "monitors",
    name: "Monitors",
    height: LANE * kinds.length,
    legend: [
      ["evidence", "bar"], ["alert", "alert", INK],
      ...["critical", "warning", "info"].map((severity) => [`${severity} incident`, "stretch", severityColour(severity)]),
    ],
    draw(plot, x) {
      plot.frame(x, { range: [0, kinds.length], ticks: [] });
      kinds.forEach((kind, lane) => {
        const floor = kinds.length - 1 - lane, [seqs, shares] = evidence[kind] ?? [[], []];
        const bar = (seq, i) => [...plot.stretch({ start: seq, end: seq }), floor, floor + BAR * (1 - Math.log(shares[i]) / Math.log(data.least_evidence))];
        plot.line(x.range.map((at) => [at, floor]), "gridline");
        plot.boxes(seqs.map(bar), "bar");
        for (const one of incidents.filter((own) => own.kind === kind)) {
          const mark = plot.boxes([[...plot.stretch(one), floor, floor + BAR]], "incident", severityColour(one.severity));
          mark.onpointerup = () => show(one);
          plot.dot(one.raised, floor + BAR / 2, "alert", INK).style.pointerEvents = "none";
        }
        shape(plot.area, "text", { x: 3, y: plot.y(floor + BAR) - 3 }).textContent = kind;
      });
    },
  };
};

function described(step, incidents) {
  const isOne = step.events === 1, mean = isOne ? "" : "mean ";
  const span = isOne ? `Event ${whole(step.middle)}` : `Events ${whole(step.low + 0.5)} to ${whole(step.high - 0.5)}`;
  const lines = [span + (step.time === null ? "" : `, ${isOne ? "at" : "from"} ${moment(step.time)} UTC`)];
  if (step.label !== null) lines.push(`${mean}${data.flags ? "score" : "label"} ${brief(step.label, isOne ? 15 : 6)}`);
  step.levels.forEach(({ lower, upper, size, warm, missed, rate }, level) => {
    const end = (value) => (Number.isFinite(value) ? brief(value, isOne ? 15 : 6) : value < 0 ? "−∞" : "∞");
    const region = size === null ? "unbounded" : step.label === null ? `${mean}size ${brief(size)}` : `${mean}${end(lower)} to ${end(upper)}`;
    const word = data.flags ? "flagged" : "missed", fared = isOne ? (missed ? word : `not ${word}`) : `${whole(missed)} of ${whole(warm)} ${word}`;
    const state = !step.count ? "no label" : !warm ? "warming up" : data.flags ? fared : `${region}, ${fared}`;
    lines.push(`${data.flags ? "" : `${levelName(level)} region: `}${state}${rate === null ? "" : `; lately ${percent(rate)}`}`);
  });
  const open = incidents.filter(({ start, end }) => start < step.high && end > step.low);
  return [...lines, ...new Set(open.map(({ severity, kind }) => `${severity}: ${kind}`))].join("\n");
}

class Timeline {
  constructor(element, controls) {
    this.element = element;
    this.moves = [
      ["Zoom in", ["+", "="], () => this.scale(0.5, 0)],
      ["Zoom out", ["-", "_"], () => this.scale(2, 0)],
      ["Earlier", ["ArrowLeft"], () => this.scale(1, -0.4)],
      ["Later", ["ArrowRight"], () => this.scale(1, 0.4)],
      ["Show all", ["0", "Home"], () => this.zoom(this.steps.range, null)],
    ];
    for (const [name, , move] of this.moves) append(controls, "button", name).onclick = move;
    keepDrawn(element, () => this.chart && this.draw());
  }

  open(chart) {
    Object.assign(this, { chart, steps: new Steps(chart) });
    this.element.replaceChildren();
    this.panels = [
      chart.labels && regionPanel, ratePanel, !data.flags && sizePanel(chart.labels ? "Region width" : "Set size, in classes"),
      monitorPanel(chart, (incident) => this.drag?.isWide || this.show(incident)),
    ].filter(Boolean).map((panel) => [panel, this.listening(new Plot(this.element, panel.name, panel.height, panel.legend), panel.id)]);
    this.zoom(this.steps.range, null);
  }

  show(incident) {
    const margin = Math.max(30, (incident.end - incident.start) / 4);
    this.zoom([incident.start - margin, incident.end + margin], incident);
  }

  // From an incident in the list, whose button is then out of sight.
  visit(incident) {
    this.show(incident);
    this.panels[0][1].svg.focus({ preventScroll: true });
    this.element.parentNode.scrollIntoView();
  }

  scale(factor, shift) {
    const [low, high] = this.range, middle = (low + high) / 2 + shift * (high - low), half = (factor * (high - low)) / 2;
    const [first, last] = this.steps.range, fitted = clamp(middle, first + half, last - half);
    this.zoom([fitted - half, fitted + half]);
  }

  zoom([low, high], shown = this.shown) {
    const [first, last] = this.steps.range, more = Math.max(0, FEWEST_IN_VIEW - (high - low)) / 2;
    const start = clamp(low - more, first, Math.max(first, last - FEWEST_IN_VIEW));
    Object.assign(this, { shown, cursor: -1, range: [start, Math.min(last, Math.max(high + more, start + FEWEST_IN_VIEW))] });
    readOut("");
    this.draw();
  }

  draw() {
    const { range, steps, chart } = this, view = (this.view = steps.view(range, this.element.clientWidth - 62));
    const isShort = steps.timeAt(range[1]) - steps.timeAt(range[0]) < 8 * 86400;
    const text = (seq) => {
      const time = steps.timeAt(seq), isExact = chart.lengths[steps.indexAt(seq)] === 1;
      return [whole(seq), ...(time === null ? [] : [(isExact ? "" : "≈ ") + moment(time).slice(0, isShort ? 16 : 10)])];
    };
    const [from, to] = [Math.ceil(range[0]), Math.floor(range[1])];
    for (const [panel, plot] of this.panels) {
      panel.draw(plot, { range, text, least: 1, name: chart.times ? "event, and its time in UTC" : "event" }, view);
      if (panel.id !== "monitors") this.mark(plot, panel.id === this.panels[0][0].id);
      plot.svg.setAttribute("aria-label", `Chart: ${plot.title.textContent}, events ${whole(from)} to ${whole(to)}`);
    }
    const most = Math.max(...view.steps.map(({ events }) => events));
    byId("grain").textContent = `Events ${whole(from)} to ${whole(to)}${this.shown ? `, with the ${this.shown.kind} incident shaded` : ""}. ` + (most === 1
      ? "Each event is drawn."
      : `A step is the mean of up to ${whole(most)} events${chart.labels ? ", and only its furthest misses have dots" : ""}. Zoom in for more.`);
  }

  // Behind the curves: warm-up and pages, or the chosen incident. The first chart also has a mark at each alert.
  mark(plot, isFirst) {
    const behind = (boxes, tone) => plot.area.prepend(plot.boxes(boxes, "shade", tone)), { incidents } = this.chart;
    behind(this.view.steps.filter(({ count, levels }) => count && levels.some(({ bounded }) => !bounded)).map(({ low, high }) => [low, high]), QUIET);
    for (const one of this.shown ? [this.shown] : incidents.filter(({ severity }) => severity === "critical")) {
      behind([plot.stretch(one)], severityColour(one.severity));
    }
    for (const one of isFirst ? incidents.toReversed() : []) {
      const mark = shape(plot.area, "path", { d: `M${plot.x(one.raised)} 9l-5-9h10z`, class: "incident" }, severityColour(one.severity));
      mark.onpointerup = () => this.drag?.isWide || this.show(one);
    }
  }

  read(index, x, y) {
    const step = this.view.steps[(this.cursor = clamp(index, 0, this.view.steps.length - 1))];
    for (const [, plot] of this.panels) {
      plot.cursor?.remove();
      plot.cursor = plot.line([[step.middle, -Infinity], [step.middle, Infinity]], "dotted", QUIET);
      plot.cursor.style.pointerEvents = "none";
    }
    readOut(described(step, this.chart.incidents), x(step), y);
  }

  listening(plot, id) {
    const { svg } = plot;
    Object.assign(svg, { id, tabIndex: 0, onblur: () => readOut("") });
    svg.onkeydown = (event) => {
      const turn = event.shiftKey && { ArrowLeft: -1, ArrowRight: 1 }[event.key], box = svg.getBoundingClientRect();
      const move = turn ? () => this.read(this.cursor + turn, (step) => box.left + plot.left + plot.x(step.middle), box.top)
        : this.moves.find(([, keys]) => keys.includes(event.key))?.[2];
      if (!move || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      move();
    };
    svg.onpointermove = svg.onclick = (event) => {
      const at = plot.at(event), { drag } = this;
      this.read(this.view.steps.findLastIndex(({ low }) => low <= at), () => event.clientX, event.clientY);
      if (!drag || !(drag.isWide ||= Math.abs(event.clientX - drag.x) > 5)) return;
      drag.box?.remove();
      drag.box = plot.boxes([[drag.from, at]], "shade", INK);
    };
    // A finger scrolls the page, and has the buttons for zooming.
    svg.onpointerdown = (down) => {
      if (down.pointerType !== "mouse" || down.button) return;
      const drag = (this.drag = { from: plot.at(down), x: down.clientX });
      addEventListener("pointerup", (up) => {
        this.drag = null;
        if (drag.isWide) this.zoom([drag.from, plot.at(up)].sort((a, b) => a - b));
      }, { once: true });
    };
    svg.ondblclick = () => this.zoom(this.steps.range, null);
    return plot;
  }
}
