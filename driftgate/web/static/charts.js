// The three charts. They run along the stream, window by window, since event time may pause or go back; the labels
// give the time. Plotly reads some markup in names, so it is given only fixed words and worker names.
import { changeView, view } from "./address.js";
import { byId } from "./elements.js";

const OWN_COLOURS = ["adapted", "frozen", "classifier", "static", "shadow"];
const WORKER_COLOURS = 4;
const TURNS = { suspected: "change seen", accepted: "accepted", returned: "back as before" };
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const stamp = (us) => new Date(us / 1000).toISOString().slice(0, 19).replace("T", " ");
let latest = null;
let drawn = "";

byId("zoom-out").addEventListener("click", () => zoomAll({ "xaxis.autorange": true }));

export function showCharts(state) {
  latest = state;
  const { drift_history: history, onset } = state;
  const tracks = state.tracks.filter((track, at) => !at || track.on_first_replay); // another replay has other windows
  const [own] = tracks;
  const isLabelled = Boolean(own?.figures.count);
  byId("scores").hidden = !own;
  byId("distance").hidden = !own || !history.length;
  byId("quality").hidden = !isLabelled;
  byId("zooming").hidden = !own;
  byId("zoom-out").hidden = !view().get("zoom");
  const content = JSON.stringify([tracks, history, onset, view().get("zoom"), colour("text"), innerWidth]);
  if (!own || content === drawn) return;
  drawn = content;

  const lines = (figure, chosen = () => true) => tracks.filter(chosen).map((track) => line(track, figure, tracks));
  const trueOnset = onset ? [upright(onset.window, "true onset", colour("text"), "solid", "start")] : [];
  const peaks = lines("peak_score", (track) => !["classifier", "static"].includes(track.name));
  draw("scores", own, peaks, { yaxis: axis("score") }, [...attacksOf(own), ...swapsOf(own), level("threshold")]);
  if (history.length) {
    const turns = history.filter((point) => point.change).map((point, at) => upright(point.windows, TURNS[point.change], colour("medium"), "dot", at % 2 ? "middle" : "end"));
    draw("distance", own, distances(history), { yaxis: { ...axis("distance"), rangemode: "tozero" } }, [level("unfamiliar above"), ...trueOnset, ...turns]);
  }
  if (isLabelled) {
    const hasAttacks = own.figures.recall != null;
    const alarms = lines("rolling_false_alarm_rate").map((trace) => ({ ...trace, yaxis: "y2", showlegend: !hasAttacks }));
    const axes = {
      yaxis: { ...axis("F1 so far"), domain: [0.54, 1], range: [-0.03, 1.03], visible: hasAttacks },
      yaxis2: { ...axis("rolling<br>false alarms"), domain: [0, hasAttacks ? 0.46 : 1], tickformat: ".1~%", rangemode: "nonnegative" },
    };
    const shapes = [...attacksOf(own), ...swapsOf(own), ...trueOnset].map((shape) => ({ ...shape, showlegend: false, label: {} }));
    draw("quality", own, [...(hasAttacks ? lines("cumulative_f1") : []), ...alarms], axes, shapes);
  }
}

function line(track, figure, tracks) {
  const workers = tracks.filter((each) => !OWN_COLOURS.includes(each.name));
  const name = OWN_COLOURS.includes(track.name) ? track.name : `worker-${workers.indexOf(track) % WORKER_COLOURS}`;
  const style = { color: colour(name), width: track.name === "adapted" ? 2.5 : 1.2, dash: track.name === "frozen" ? "3px,5px" : "solid", shape: "hv" };
  const times = track.time_us.map(stamp);
  return { x: track.first_window, y: track[figure], name: track.name, legendgroup: track.name, mode: "lines", line: style, ...hover(times) };
}

function distances(history) {
  const trace = (points, name, more) => ({
    x: points.map((point) => point.windows),
    y: points.map((point) => point.distance),
    name,
    ...hover(points.map((point) => point.timestamp.slice(0, 19).replace("T", " "))),
    ...more,
  });
  const unfamiliar = history.filter((point) => point.state === "unfamiliar");
  return [
    trace(history, "distance", { mode: history.length > 1 ? "lines" : "markers", line: { color: colour("adapted"), width: 2 } }),
    trace(unfamiliar, "called unfamiliar", { mode: "markers", marker: { color: colour("medium"), size: 7 } }),
  ];
}

const hover = (times) => ({ text: times, hovertemplate: "%{y:.3~f} at %{text} UTC" });
const level = (name) => ({ type: "line", xref: "paper", x0: 0, x1: 1, y0: 1, y1: 1, line: { color: colour("high"), width: 1 }, name, showlegend: true });

function axis(title) {
  return { title: { text: title, standoff: 6 }, gridcolor: colour("line"), zeroline: false, fixedrange: true };
}

function upright(window, text, color, dash, textposition = "end") {
  const label = { text: ` ${text}`, textposition, textangle: 0, xanchor: "left", padding: textposition === "start" ? 10 : 3, yanchor: textposition === "start" ? "bottom" : "top" };
  return { type: "line", x0: window, x1: window, yref: "paper", y0: 0, y1: 1, line: { color, width: 1, dash }, name: text, label };
}

function attacksOf(own) {
  const bands = [];
  own.attack_windows.forEach((attacks, at) => {
    const end = own.first_window[at + 1] ?? own.first_window[at];
    if (attacks && own.attack_windows[at - 1]) bands.at(-1).x1 = end;
    else if (attacks) bands.push({ x0: own.first_window[at], x1: end, showlegend: !bands.length });
  });
  const style = { type: "rect", yref: "paper", y0: 0, y1: 1, layer: "below", fillcolor: colour("attack"), line: { width: 0 }, name: "true attack" };
  return bands.map((band) => ({ ...style, ...band }));
}

function swapsOf(own) {
  const places = own.model_version.map((_, at) => at).filter((at) => at && own.model_version[at] !== own.model_version[at - 1]);
  return places.map((at) => upright(own.first_window[at], `v${Number(own.model_version[at])}`, colour("text"), "dash"));
}

function ticks(own, [from, to], count) {
  const tickvals = Array.from({ length: count }, (_, at) => from + ((at + 0.5) * (to - from)) / count);
  const timeAt = (window) => stamp(own.time_us[Math.max(own.first_window.findLastIndex((first) => first <= window), 0)]);
  return { tickvals, ticktext: tickvals.map(timeAt).map((time) => `${time.slice(11, 16)}<br>${time.slice(0, 10)}`), tickangle: 0 };
}

function rangeOf(own) {
  const zoom = (view().get("zoom") ?? "").split("-").map(Number);
  if (zoom.length === 2 && zoom[0] < zoom[1]) return zoom;
  return [own.first_window[0], Math.max(own.first_window.at(-1), latest.drift_history.at(-1)?.windows ?? 0) + 1];
}

function draw(id, own, traces, axes, shapes) {
  const chart = byId(id);
  const range = rangeOf(own);
  const isTouched = matchMedia("(pointer: coarse)").matches;
  const layout = {
    ...axes,
    xaxis: { range, gridcolor: colour("line"), zeroline: false, anchor: axes.yaxis2 ? "y2" : "y", ...ticks(own, range, chart.clientWidth < 500 ? 3 : 6) },
    shapes,
    showlegend: true,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", uirevision: "kept" },
    margin: { l: 62, r: 8, t: 8, b: 34 },
    font: { color: colour("quiet"), family: "system-ui, sans-serif", size: 11 },
    paper_bgcolor: colour("card"),
    plot_bgcolor: colour("card"),
    hovermode: "x",
    dragmode: isTouched ? false : "zoom", // on a phone, a swipe scrolls the page
  };
  const isNew = !chart.layout;
  Plotly.react(chart, traces, layout, { displayModeBar: false, responsive: true, doubleClick: "autosize" });
  if (isNew) chart.on("plotly_relayout", zoomAll);
}

function zoomAll(change) {
  const ends = [change["xaxis.range[0]"], change["xaxis.range[1]"]];
  if (ends[0] === undefined && !change["xaxis.autorange"]) return;
  changeView({ zoom: ends[0] === undefined ? "" : ends.map((end) => Math.max(Math.round(end), 0)).join("-") }, { isNewStep: false });
  drawn = "";
  showCharts(latest);
}
