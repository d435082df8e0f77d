// A chart in SVG: its caption, legend and axes, and the marks that the report draws. Colours come from the style sheet.

const data = JSON.parse(document.getElementById("data").textContent);
const INK = "var(--ink)", QUIET = "var(--quiet)", RED = "var(--red)";
const LEVEL_HUES = [212, 285, 165, 40, 320, 95];  // clear of the red of misses
const PIXELS_A_TICK = { x: 110, y: 28 };
const DISC = "M7 5a3 3 0 1 0 6 0a3 3 0 1 0-6 0", BLOCK = "M0 0h20v10H0z";
const SWATCHES = { miss: DISC, alert: DISC, band: BLOCK, shade: BLOCK, solid: BLOCK, stretch: BLOCK, bar: "M3 6h3v4H3zM9 3h3v7H9zM15 0h3v10h-3z" };

const byId = (id) => document.getElementById(id);
const percent = (share) => (share === null ? "–" : `${+(100 * share).toPrecision(3)}%`);
const whole = (count) => (count || 0).toLocaleString("en");
const brief = (value, digits = 4) => (value === null ? "–" : `${+value.toPrecision(digits)}`);
const moment = (seconds) => new Date(1000 * seconds).toISOString().slice(0, 19).replace("T", " ");
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const levelColour = (level) => `hsl(${LEVEL_HUES[level] ?? 30 + ((47 * level) % 300)} 70% var(--lightness))`;
const levelName = (level) => `${+(100 * (1 - data.epsilons[level])).toPrecision(9)}%`;

function append(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

function shape(parent, tag, attributes, tone) {
  const element = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  if (tone) element.style.setProperty("--tone", tone);
  return element;
}

// Round values between two ends, about `count` of them and at least `least` apart.
function ticks([low, high], count, least = 0) {
  const rough = Math.max((high - low) / Math.max(count, 1), least), power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => +((first + i) * step).toPrecision(14));
}

const axisNumber = (value) => (Math.abs(value) >= 1e12 || (value && Math.abs(value) < 1e-5) ? value.toExponential()
  : value.toLocaleString("en", { maximumFractionDigits: 12 }));

function readOut(text, x, y) {
  const box = byId("readout");
  box.hidden = !text;
  if (!text) return;
  box.textContent = text;
  box.style.left = "0";  // or the edge of the window would squeeze it
  const { width, height } = box.getBoundingClientRect();
  box.style.left = `${Math.max(4, x + 14 + width < innerWidth ? x + 14 : x - 14 - width)}px`;
  box.style.top = `${clamp(y + 14, 0, innerHeight - height - 4)}px`;
}
addEventListener("scroll", () => readOut(""));

// Draws now, and again whenever the element's width changes.
function keepDrawn(element, draw) {
  let width = element.clientWidth;
  draw();
  new ResizeObserver(() => width !== (width = element.clientWidth) && draw()).observe(element);
}

class Plot {
  // Each entry of `legend` has a text, a class of mark and a colour.
  constructor(parent, name, height, legend = []) {
    const figure = append(parent, "figure"), caption = append(figure, "figcaption");
    this.title = append(caption, "b", name);
    for (const [text, mark, tone] of legend) {
      const entry = append(caption, "span"), swatch = shape(entry, "svg", { "aria-hidden": true });
      shape(swatch, "path", { d: SWATCHES[mark] ?? "M0 5h20", class: mark }, tone);
      entry.append(text);
    }
    this.svg = shape(figure, "svg", { role: "img", "aria-label": name });
    this.height = height;
    this.svg.onpointerleave = (event) => event.pointerType === "mouse" && readOut("");
  }

  // Clears the chart and draws its axes. An axis has a `range`, and may have `ticks`, `text` and `least`.
  frame(x, y, left = 56) {
    const total = this.svg.parentNode.clientWidth, { height } = this, top = 6;
    const width = Math.max(40, total - left - 6);
    Object.assign(this, { left, top, width, range: x.range });
    this.x = (value) => ((value - x.range[0]) / (x.range[1] - x.range[0])) * width;
    this.y = (value) => clamp(height * (1 - (value - y.range[0]) / (y.range[1] - y.range[0])), -9, height + 9);
    this.svg.replaceChildren();
    const axes = shape(this.svg, "g", { transform: `translate(${left} ${top})` });
    const write = (text, at, base, anchor, side) => {
      shape(axes, "text", { x: at, y: base, "text-anchor": anchor, class: side }).textContent = text;
    };
    for (const value of y.ticks ?? ticks(y.range, height / PIXELS_A_TICK.y)) {
      if (!y.ticks) shape(axes, "path", { d: `M0 ${this.y(value)}h${width}`, class: "gridline" });
      write((y.text ?? axisNumber)(value), -5, this.y(value) + 4, "end", "y");
    }
    let lines = 1;
    for (const value of ticks(x.range, Math.max(2.5, width / PIXELS_A_TICK.x), x.least)) {
      const at = this.x(value), texts = [(x.text ?? axisNumber)(value)].flat();
      shape(axes, "path", { d: `M${at} 0v${height + 4}`, class: "gridline" });
      texts.forEach((text, line) => write(text, at, height + 15 + 12 * line, at > width - 35 ? "end" : "middle", "x"));
      lines = Math.max(lines, texts.length);
    }
    write(x.name, width / 2, height + 16 + 12 * lines, "middle", "name");
    this.svg.setAttribute("viewBox", `0 0 ${total} ${top + height + 20 + 12 * lines}`);
    this.area = shape(this.svg, "svg", { x: left, y: top, width, height });  // which clips the marks
  }

  // The x value under a pointer.
  at({ clientX }) {
    const [low, high] = this.range;
    return low + clamp((clientX - this.svg.getBoundingClientRect().left - this.left) / this.width, 0, 0.99999) * (high - low);
  }

  point(x, y) {
    return `${this.x(x).toFixed(2)} ${this.y(y).toFixed(2)}`;
  }

  // A null leaves a gap. A lone point still shows, by its round cap.
  line(points, mark, tone) {
    const d = points.map(([x, y], i) => (y === null ? "" : i && points[i - 1][1] !== null ? `L${this.point(x, y)}` : `M${this.point(x, y)}h0`));
    return shape(this.area, "path", { d: d.join(""), class: mark }, tone);
  }

  // Each box is [from x, to x, from y, to y]. Without the last two it is as high as the chart.
  boxes(boxes, mark, tone) {
    const d = boxes.map(([from, to, low = -Infinity, high = Infinity]) =>
      `M${this.point(from, low)}L${this.point(from, high)} ${this.point(to, high)} ${this.point(to, low)}z`);
    return shape(this.area, "path", { d: d.join(""), class: mark }, tone);
  }

  rule(y, tone) {
    this.line(this.range.map((x) => [x, y]), "dashed", tone);
  }

  dot(x, y, mark, tone, radius = 2.6) {
    return shape(this.area, "circle", { cx: this.x(x), cy: this.y(y), r: radius, class: mark }, tone);
  }

  // At least a few pixels wide, so that a short incident shows on a long axis.
  stretch({ start, end }) {
    return [start - 0.5, Math.max(end + 0.5, start + (3 * (this.range[1] - this.range[0])) / this.width)];
  }
}
