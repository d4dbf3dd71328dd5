import { html, number, percent, size, svg, time } from "./elements.js";

const MOST_LANES = 24;

const scale = (low, high, from, to) => (value) =>
  from + (high > low ? (value - low) / (high - low) : 0.5) * (to - from);

/** `points` are [x, y]. */
function linePlot(title, points, { formatX, formatY, fromZero = false }) {
  if (points.length === 0) return [];
  const [left, right, top, bottom] = [66, 395, 10, 110];
  const [xs, ys] = [points.map(([x]) => x), points.map(([, y]) => y)];
  const [first, last] = [Math.min(...xs), Math.max(...xs)];
  const [low, high] = fromZero ? [0, Math.max(...ys, 2)] : [Math.min(...ys), Math.max(...ys)];
  const [x, y] = [scale(first, last, left, right), scale(low, high, bottom, top)];
  const grid = [low, (low + high) / 2, high].flatMap((value) => [
    svg("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
    svg("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, formatY(value))]);
  const line = points.length > 1 ? points : [points[0], points[0]];
  return [html("figure", {}, html("figcaption", {}, `${title}: ${formatY(ys.at(-1))}`),
    svg("svg", { viewBox: "0 0 400 130", role: "img", "aria-label": title }, ...grid,
      svg("text", { x: left, y: 126 }, formatX(first)),
      svg("text", { x: right, y: 126, "text-anchor": "end" }, formatX(last)),
      svg("polyline", { points: line.map(([a, b]) => `${x(a)},${y(b)}`).join(" ") })))];
}

const figures = (plots) => plots.length > 0 && html("div", { class: "plots" }, ...plots);

export function trainingPlots(points) {
  const plot = (title, key) => linePlot(title, points.filter((point) => key in point).map((point) => [point.step, point[key]]),
    { formatX: (step) => `step ${step}`, formatY: number });
  return figures([...plot("Loss", "loss"), ...plot("Reward", "reward"), ...plot("Tokens per second", "tokens_per_s")]);
}

export function usagePlots(samples) {
  const plot = (title, key, formatY, always = false) => {
    const points = samples.filter((sample) => sample[key] !== null).map((sample) => [-sample.age_s, sample[key]]);
    if (!always && points.every(([, value]) => value === 0)) return [];
    return linePlot(title, points, { formatX: (x) => `${time(-x)} ago`, formatY, fromZero: true });
  };
  return figures([...plot("CPU", "cpu_percent", percent, true), ...plot("Memory", "rss_bytes", size, true),
    ...plot("GPU load", "gpu_percent", percent, true), ...plot("GPU memory", "gpu_memory_bytes", size),
    ...plot("Store", "store_bytes", size), ...plot("Spilled", "spilled_bytes", size)]);
}

/** A lane for each worker, with a bar for each call that has run there. */
export function timeline(calls) {
  const ended = new Set(["succeeded", "failed", "cancelled"]);
  const bars = calls.filter((call) => call.pid !== null && call.ran_s !== null).map((call) => {
    const end = ended.has(call.state) ? -call.age_s : 0;
    return { call, lane: `node ${call.node}, pid ${call.pid}`, start: end - call.ran_s, end };
  });
  if (bars.length === 0) return null;
  const allLanes = [...new Set(bars.map((bar) => bar.lane))];
  const lanes = allLanes.slice(0, MOST_LANES).sort();
  const [left, right, pitch] = [140, 1095, 18];
  const [first, last] = [Math.min(...bars.map((bar) => bar.start)), Math.max(...bars.map((bar) => bar.end))];
  const x = scale(first, last, left, right);
  const base = lanes.length * pitch + 14;
  const more = allLanes.length > lanes.length ? `; ${allLanes.length - lanes.length} more workers are not shown` : "";
  const failuresOnTop = (bar) => Number(bar.call.state === "failed");
  return svg("svg", { viewBox: `0 0 1100 ${base + 4}`, role: "img", "aria-label": "Calls over time, by worker" },
    ...lanes.map((lane, i) => svg("text", { x: left - 8, y: i * pitch + 12, "text-anchor": "end" }, lane)),
    ...bars.filter((bar) => lanes.includes(bar.lane)).sort((a, b) => failuresOnTop(a) - failuresOnTop(b)).map((bar) =>
      svg("rect", { class: bar.call.state, x: x(bar.start), y: lanes.indexOf(bar.lane) * pitch + 1, height: pitch - 4,
        width: Math.max(x(bar.end) - x(bar.start), 2) },
      svg("title", {}, `${bar.call.name}, ${bar.call.state}: ${time(bar.call.ran_s)}`))),
    svg("text", { x: left, y: base }, `${time(-first)} ago`),
    svg("text", { x: (left + right) / 2, y: base, "text-anchor": "middle" }, `${time(last - first)} in all${more}`),
    svg("text", { x: right, y: base, "text-anchor": "end" }, last === 0 ? "now" : `${time(-last)} ago`));
}
