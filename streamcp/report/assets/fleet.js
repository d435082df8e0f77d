// Keys against time: a row for each key, whose cells are as red as their labels were missed.

const FLEET_ROW = 15, PIXELS_A_LETTER = 6.5, SHADES = 8;

class FleetPicture {
  constructor(element, fleet) {
    this.fleet = fleet;
    const name = data.flags ? "Share flagged, for the worst keys" : `Share that the ${levelName(0)} region missed, for the worst keys`;
    const legend = [[`${percent(data.epsilons[0])} or less`, "shade", QUIET], ["more", "band", RED], ["all", "solid", RED]];
    const plot = (this.plot = new Plot(element, name, FLEET_ROW * (fleet.names.length + 1), legend));
    plot.svg.tabIndex = -1;
    plot.svg.onpointermove = plot.svg.onclick = (event) => readOut(this.described(event), event.clientX, event.clientY);
    keepDrawn(element, () => this.draw());
  }

  columnAt(place) {
    const { times, places } = this.fleet;
    return Math.min(Math.floor((place * times.length) / places), times.length - 1);
  }

  draw() {
    const { plot, fleet: { names, labels, misses, times, places, incidents } } = this, rows = names.length, epsilon = data.epsilons[0];
    const letters = Math.min(Math.max(9, ...names.map(({ length }) => length)), Math.floor(plot.svg.parentNode.clientWidth / 4 / PIXELS_A_LETTER));
    const nameAt = (y) => ["incidents", ...names][rows - Math.floor(y)];
    const shortened = (name) => (name.length <= letters ? name : `${name.slice(0, letters >> 1)}…${name.slice(1 - Math.ceil(letters / 2))}`);
    const text = (place) => [whole(place), ...[times[this.columnAt(place)]].filter((time) => time !== null).map((time) => moment(time).slice(0, 10))];
    plot.frame(
      { range: [0, places], text, least: 1, name: "labels of all keys, in the order they came" },
      { range: [0, rows + 1], ticks: [...Array(rows + 1).keys()].map((y) => y + 0.5), text: (y) => shortened(nameAt(y)) },
      letters * PIXELS_A_LETTER + 10,
    );
    const shades = Array.from({ length: SHADES + 1 }, () => []), width = places / times.length;
    labels.forEach((counts, row) => counts.forEach((count, column) => {
      const excess = Math.max(0, misses[row][column] / count - epsilon) / (1 - epsilon), top = rows - row;
      if (count) shades[Math.ceil(SHADES * excess)].push([column * width, (column + 1) * width, top - 0.95, top - 0.05]);
    }));
    shades.forEach((boxes, shade) => {
      plot.boxes(boxes, "solid", shade ? RED : QUIET).style.opacity = shade ? shade / SHADES : 0.13;
    });
    for (const one of incidents.toReversed()) plot.boxes([[...plot.stretch(one), rows + 0.15, rows + 0.85]], "incident", severityColour(one.severity));
    if (this.shown) plot.boxes([[...plot.stretch(this.shown), 0.05, rows + 0.95]], "line", INK);
  }

  visit(incident) {
    this.shown = incident;
    this.draw();
    this.plot.svg.focus({ preventScroll: true });
    this.plot.svg.closest("section").scrollIntoView();
  }

  described(event) {
    const { plot, fleet: { names, labels, misses, times } } = this, column = this.columnAt(plot.at(event));
    const row = Math.floor((event.clientY - plot.svg.getBoundingClientRect().top - plot.top) / FLEET_ROW) - 1;
    const when = times[column] === null ? "" : `\nfrom ${moment(times[column])} UTC`;
    return names[row] === undefined ? "" : `${names[row]}: ${whole(misses[row][column])} of ${whole(labels[row][column])} ${data.flags ? "flagged" : "missed"}${when}`;
  }
}
