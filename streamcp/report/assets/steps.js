// A key's steps, as the page holds them, merged to fit the pixels at hand. Event n lies from n − 0.5 to n + 0.5.

const CHANCE = 0.99, MISSES_A_WINDOW = 10, WINDOWS_IN_VIEW = 100, MOST_A_PIXEL = 1.5;

function runningSums(values) {
  const sums = [0];
  values.forEach((value, i) => sums.push(sums[i] + value));
  return sums;
}

// The last index at which a rising list is at most `value`, or −1.
function lastAtMost(rising, value) {
  let low = -1, high = rising.length;
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (rising[middle] <= value) low = middle;
    else high = middle;
  }
  return low;
}

// The error rates between which that of `count` labels falls with the chance CHANCE, by the binomial law.
function chanceRange(count, epsilon) {
  const reach = Math.ceil(6 * Math.sqrt(count * epsilon) + 6), mean = Math.round(count * epsilon);
  const first = Math.max(0, mean - reach), weights = [1];
  for (let k = first; k < Math.min(count, mean + reach); k++) {
    weights.push((weights.at(-1) * (count - k) * epsilon) / ((k + 1) * (1 - epsilon)));
  }
  const sums = runningSums(weights);
  return [0.5 - CHANCE / 2, 0.5 + CHANCE / 2].map((share) => (first + lastAtMost(sums, share * sums.at(-1))) / count);
}

class Steps {
  constructor(chart) {
    this.chart = chart;
    this.edges = runningSums(chart.lengths).map((offset) => chart.first + offset - 0.5);
    this.range = [this.edges[0], this.edges.at(-1)];
    this.totals = chart.levels.map(({ warm, missed }) => ({ warm: runningSums(warm), missed: runningSums(missed) }));
  }

  indexAt(x) {
    return clamp(lastAtMost(this.edges, x), 0, this.edges.length - 2);
  }

  // An event's time, if the page holds it.
  timeAt(x) {
    return this.chart.times?.[this.indexAt(x)] ?? null;
  }

  // What is drawn of a range: single events if they can be told apart, and otherwise means.
  view([low, high], pixels) {
    const first = this.indexAt(low), stop = this.indexAt(high - 1e-6) + 1, steps = [];
    const least = high - low <= MOST_A_PIXEL * pixels || stop - first <= pixels / 2 ? 0 : (2 * (high - low)) / pixels;
    const windows = this.totals.map(({ warm }, level) => Math.max(1, Math.round(Math.min(
      Math.max(MISSES_A_WINDOW / data.epsilons[level], (warm[stop] - warm[first]) / WINDOWS_IN_VIEW),
      warm.at(-1) / 4,  // so that a short key has a curve too
    ))));
    for (let from = first, to = first + 1; from < stop; to++) {
      if (to < stop && this.edges[to] - this.edges[from] < least) continue;
      steps.push(this.merged(from, to, windows));
      from = to;
    }
    return { steps, windows };
  }

  merged(from, to, windows) {
    const { chart, edges } = this, sum = (counts) => counts.slice(from, to).reduce((a, b) => a + b, 0);
    const mean = (values, counts) => {
      const total = values?.slice(from, to).reduce((all, value, i) => (counts[from + i] ? all + (value ?? NaN) * counts[from + i] : all), 0);
      return Number.isFinite(total / sum(counts)) ? total / sum(counts) : null;
    };
    const levels = chart.levels.map((own, level) => {
      const lower = mean(own.lower, own.bounded), upper = mean(own.upper, own.bounded);
      const size = own.size ? mean(own.size, own.bounded) : lower === null || upper === null ? null : upper - lower;
      const ends = { lower, upper, ...(data.open_end && { [data.open_end]: data.open_end === "lower" ? -Infinity : Infinity }) };
      return { ...ends, size, warm: sum(own.warm), missed: sum(own.missed), bounded: sum(own.bounded), ...this.rate(level, to, windows[level]) };
    });
    const [seqs, labels, masks] = chart.misses, misses = [];
    for (let i = lastAtMost(seqs, edges[from]) + 1; seqs[i] < edges[to]; i++) misses.push({ seq: seqs[i], label: labels[i], mask: masks[i] });
    const low = edges[from], high = edges[to];
    return {
      low, high, middle: (low + high) / 2, events: high - low, time: chart.times?.[from] ?? null,
      count: sum(chart.counts), label: mean(chart.labels, chart.counts), levels, misses,
    };
  }

  // Over the fewest whole steps before `to` that hold `window` labels.
  rate(level, to, window) {
    const { warm, missed } = this.totals[level], from = lastAtMost(warm, warm[to] - window);
    if (from < 0) return { rate: null };
    const over = warm[to] - warm[from];
    return { rate: (missed[to] - missed[from]) / over, over };
  }
}
