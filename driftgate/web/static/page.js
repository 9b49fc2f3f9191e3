// Asks the monitor for its state every second, and shows it.
import { showCharts } from "./charts.js";
import { byId, counted, featureTable, fixed, make, moment, percent, table, whole } from "./elements.js";
import { showIncidents } from "./incidents.js";

const STATES = {
  learning: ["Learning", "quiet", "a baseline is being formed"],
  familiar: ["Familiar", "good", "like the training traffic"],
  unfamiliar: ["Unfamiliar", "medium", "unlike anything in training"],
};
let heardAt = null;

async function refresh() {
  let state;
  try {
    const query = new URLSearchParams({ sensor: byId("sensor").value });
    const response = await fetch(`api/state?${query}`, { signal: AbortSignal.timeout(8000) });
    if (response.status === 401) return showStatus("Signed out", "high", "The token is no longer accepted.");
    state = await response.json();
  } catch {
    const since = heardAt ? ` What is shown dates from ${heardAt.toLocaleTimeString()}.` : "";
    return showStatus("Disconnected", "high", `The monitor does not answer.${since} Trying again.`);
  }
  heardAt = new Date();
  const rate = state.flows_by_second.slice(-5).reduce((sum, flows) => sum + flows) / 5;
  if (!state.broker_connected) showStatus("Broker unreachable", "high", "The monitor cannot reach Kafka, so nothing here is current.");
  else if (rate) showStatus("Live", "good");
  else if (state.lag_messages) showStatus("Flows are waiting: is a worker running?", "medium");
  else showStatus(state.flows ? "Idle: no new flows" : "Waiting for flows", "quiet");
  showSensors(state);
  showTiles(state, rate);
  showIncidents(state);
  showFigures(state.tracks);
  showDrift(state);
  showCharts(state.tracks);
}

function showStatus(text, tone, notice = "") {
  Object.assign(byId("status"), { textContent: text, className: tone });
  Object.assign(byId("notice"), { textContent: notice, hidden: !notice });
  document.body.classList.toggle("stale", Boolean(notice));
}

function showSensors(state) {
  const select = byId("sensor");
  if (JSON.stringify([...select.options].map((option) => option.value)) !== JSON.stringify(state.sensors)) {
    select.replaceChildren(...state.sensors.map((name) => new Option(name, name, false, name === state.sensor)));
  }
  byId("choice").hidden = !state.sensors.length;
}

function showTiles(state, rate) {
  const tile = (title, value, tone, note) => make("div.tile", make("small", title), make(tone ? `b.${tone}` : "b", value), make("small", note));
  const most = Math.max(...state.flows_by_second, 1);
  const spark = state.flows_by_second.map((flows) => Object.assign(make("i"), { style: `height: ${(100 * flows) / most}%` }));
  const [adapted, frozen] = ["adapted", "frozen"].map((name) => state.tracks.find((track) => track.name === name)?.figures);
  const twin = frozen ? `${fixed(frozen.f1)} frozen` : "no frozen twin";
  const others = state.unfamiliar.filter((name) => name !== state.sensor).length;
  const [word, tone, meaning] = STATES[state.drift?.state] ?? ["-", "quiet", "not known yet"];
  byId("tiles").replaceChildren(
    tile("Open incidents", state.flows ? whole(state.open_incidents) : "-", state.open_incidents ? "high" : "", `${whole(state.all_incidents)} in all`),
    tile("Traffic", word, tone, others ? `${counted(others, "other sensor")} unfamiliar` : meaning),
    tile("F1, adapted", fixed(adapted?.f1), "", adapted?.count ? twin : "needs labels"),
    tile("False alarms", percent(adapted?.false_alarm_rate), "", !adapted?.count ? "needs labels" : frozen ? `${percent(frozen.false_alarm_rate)} frozen` : twin),
    tile("Flows a second", whole(rate), "", make("div.spark", spark)),
    tile("Lag, in messages", state.lag_messages == null ? "-" : whole(state.lag_messages), "", `${counted(state.flows, "flow")} scored`),
  );
}

function showFigures(tracks) {
  const [adapted, frozen] = ["adapted", "frozen"].map((name) => tracks.find((track) => track.name === name)?.figures);
  byId("no-scores").textContent = adapted ? "" : "Scores appear once a worker has judged a window of flows.";
  byId("verdict").textContent = verdict(adapted, frozen);
  if (!adapted?.count) return byId("figures").replaceChildren();
  const rows = tracks.map(({ name, figures }) => [name, fixed(figures.f1), fixed(figures.recall), percent(figures.false_alarm_rate), fixed(figures.auc)]);
  rows.push(["flag everything", fixed(adapted.all_attack_f1), "1.000", "100%", "-"]);
  byId("figures").replaceChildren(table([counted(adapted.count, "labelled window"), "F1", "recall", "false alarms", "AUC"], rows));
}

function verdict(adapted, frozen) {
  if (!adapted?.count) return "That takes labels to measure, and none have met a score yet.";
  if (!frozen) return "Start the worker with --twin to compare it with its frozen twin.";
  const gain = (adapted.f1 ?? 0) - (frozen.f1 ?? 0);
  const fewer = (frozen.false_alarm_rate ?? 0) - (adapted.false_alarm_rate ?? 0);
  const [helps, hurts] = [gain > 0.01 || fewer > 0.005, gain < -0.01 || fewer < -0.005];
  const word = helps && hurts ? "Mixed so far." : helps ? "Yes, so far." : hurts ? "No: it does harm so far." : "It makes little difference so far.";
  return `${word} The frozen twin lacks only BatchNorm adaptation; the bare classifier also lacks novelty and moving thresholds.`;
}

function showDrift({ drift, cautions }) {
  if (!drift) return byId("drift").replaceChildren(make("p.quiet", "Not known yet."));
  const standing = `At ${moment(drift.timestamp)} the distance was ${drift.distance.toFixed(2)}; above 1 is unfamiliar.`;
  byId("drift").replaceChildren(
    make("p.quiet", standing + (drift.moved.length ? "" : " No feature has moved by a standard deviation.")),
    ...cautions.map((text) => make("p.medium", `This sensor: ${text}.`)),
    drift.moved.length ? featureTable(drift.moved, "now") : "",
  );
}

byId("sensor").addEventListener("change", refresh);
(async function keepFresh() {
  try {
    await refresh();
  } finally {
    setTimeout(keepFresh, 1000);
  }
})();
