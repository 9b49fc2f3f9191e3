// The two timelines. Plotly reads some markup in names, so it is given only fixed words and worker names.
import { byId } from "./elements.js";

const LONG_PAUSE_MS = 3 * 3600e3;
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const stamp = (ms) => new Date(ms).toISOString().slice(0, 23);
let drawn = "";

export function showCharts(tracks) {
  const isLabelled = Boolean(tracks[0]?.figures.count);
  byId("scores").hidden = !tracks.length;
  byId("quality").hidden = !isLabelled;
  const content = JSON.stringify([tracks, colour("text")]);
  if (!tracks.length || content === drawn) return;
  drawn = content;
  const [own] = tracks;
  const peaks = tracks.filter((track) => track.name !== "classifier").map((track) => line(track, "peak_score"));
  const threshold = { type: "line", xref: "paper", x0: 0, x1: 1, y0: 1, y1: 1, line: { color: colour("high"), width: 1 } };
  draw("scores", own, peaks, { yaxis: axis("score") }, [{ ...threshold, name: "threshold", showlegend: true }]);
  if (!isLabelled) return;
  const alarms = tracks.map((track) => ({ ...line(track, "rolling_false_alarm_rate"), yaxis: "y2", showlegend: false }));
  draw("quality", own, [...tracks.map((track) => line(track, "cumulative_f1")), ...alarms], {
    yaxis: { ...axis("F1 so far"), domain: [0.54, 1], range: [-0.03, 1.03] },
    yaxis2: { ...axis("false alarms"), domain: [0, 0.46], tickformat: ".1~%", rangemode: "nonnegative" },
  });
}

function line(track, figure) {
  return {
    x: track.time_us.map((time) => stamp(time / 1000)),
    y: track[figure],
    name: track.name,
    legendgroup: track.name,
    mode: "lines",
    line: {
      color: colour(track.name.startsWith("worker") ? "other" : track.name),
      width: track.name === "adapted" ? 2.5 : 1.2,
      dash: track.name === "frozen" ? "3px,5px" : "solid",
      shape: "vh",
    },
  };
}

function axis(title) {
  return { title: { text: title, standoff: 6 }, gridcolor: colour("line"), zeroline: false, automargin: true, fixedrange: true };
}

// Evenly spaced once the pauses are cut out, where Plotly's own would collide.
function ticks(times, count) {
  const busy = times.slice(1).map((time, at) => [times[at], time - times[at]]).filter(([, span]) => span > 0 && span <= LONG_PAUSE_MS);
  const total = busy.reduce((sum, [, span]) => sum + span, 0);
  const tickvals = [];
  let passed = 0;
  for (const [start, span] of busy) {
    for (let due; (due = ((tickvals.length + 0.5) * total) / count) <= passed + span; ) tickvals.push(stamp(start + due - passed));
    passed += span;
  }
  return { tickvals, ticktext: tickvals.map((time) => `${time.slice(11, 16)}<br>${time.slice(0, 10)}`), tickangle: 0 };
}

function draw(id, own, traces, axes, more = []) {
  const times = own.time_us.map((time) => time / 1000);
  const [attacks, swaps, pauses] = [[], [], []];
  for (let at = 0; at < times.length; at++) {
    const [before, now] = [stamp(times[Math.max(at - 1, 0)]), stamp(times[at])];
    if (own.attack_windows[at] && own.attack_windows[at - 1]) attacks.at(-1).x1 = now;
    else if (own.attack_windows[at]) attacks.push({ type: "rect", x0: before, x1: now, fillcolor: colour("attack"), line: { width: 0 }, name: "true attack" });
    if (at && own.model_version[at] !== own.model_version[at - 1]) {
      const label = { text: ` v${Number(own.model_version[at])}`, textposition: "end", textangle: 0, xanchor: "left", yanchor: "top" };
      swaps.push({ type: "line", x0: now, x1: now, line: { color: colour("text"), width: 1, dash: "dash" }, name: "model swap", label });
    }
    if (times[at] - times[at - 1] > LONG_PAUSE_MS) pauses.push({ bounds: [stamp(times[at - 1] + 1000), stamp(times[at] - 1000)] });
  }
  const marks = [attacks, swaps].flatMap((kind) =>
    kind.map((shape, at) => ({ ...shape, yref: "paper", y0: 0, y1: 1, layer: "below", showlegend: !at && id === "scores" })),
  );
  const layout = {
    ...axes,
    xaxis: {
      type: "date",
      rangebreaks: pauses,
      gridcolor: colour("line"),
      automargin: true,
      anchor: axes.yaxis2 ? "y2" : "y",
      hoverformat: "%Y-%m-%d %H:%M:%S",
      ...ticks(times, byId(id).clientWidth < 500 ? 3 : 6),
    },
    shapes: [...marks, ...more],
    showlegend: true,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    margin: { l: 56, r: 8, t: 8, b: 8 },
    font: { color: colour("quiet"), family: "system-ui, sans-serif", size: 11 },
    paper_bgcolor: colour("card"),
    plot_bgcolor: colour("card"),
    hovermode: "x unified",
    uirevision: byId("sensor").value,
  };
  Plotly.react(id, traces, layout, { displayModeBar: false, responsive: true });
}
