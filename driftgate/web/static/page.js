// Asks the monitor for its state every second, and shows it.
import { addressOf, changeView, go, view } from "./address.js";
import { abilities, ask } from "./api.js";
import { showCharts } from "./charts.js";
import { byId, counted, fill, fixed, make, moment, percent, plainNames, tile, whole } from "./elements.js";
import { comparedFigures, showComparisons, showDrift, showFigures, showModels } from "./figures.js";
import { silenceOf, sinceLastFlow } from "./health.js";
import { openHost, showHostIncidents } from "./host.js";
import { closeAll, followAddress, showQueue, startQueue } from "./incidents.js";
import { openRules } from "./rules.js";

const LIVE_S = 10; // a worker tells of its flows every few seconds
const STATES = {
  learning: ["Learning", "quiet", "a baseline is being formed"],
  familiar: ["Familiar", "good", "like the training traffic"],
  unfamiliar: ["Unfamiliar", "medium", "not what the model was trained on"],
};
let heardAt = null;

const shownView = () => (view().get("of") ? "host" : view().get("show") === "rules" ? "rules" : "queue");

function openView() {
  const shown = shownView();
  for (const name of ["queue", "host", "rules"]) byId(`${name}-view`).hidden = name !== shown;
  for (const tab of byId("tabs").children) tab.ariaCurrent = tab.dataset.view === shown ? "page" : null;
  document.title = shown === "host" ? `${view().get("of")} \u00b7 driftgate` : "driftgate";
  closeAll();
  ({ queue: followAddress, host: openHost, rules: openRules })[shown]();
}

async function refresh() {
  const sensor = view().get("sensor") ?? "";
  let state;
  try {
    if (!plainNames.size) Object.entries(await ask("features")).forEach(([name, words]) => plainNames.set(name, words));
    state = await ask(`state?${new URLSearchParams({ sensor, incidents: "none" })}`);
    for (const name of Object.keys(abilities)) abilities[name] = state[name];
    if (shownView() === "queue") await showQueue(state);
    if (shownView() === "host") await showHostIncidents(state);
  } catch (error) {
    if (error.status === 401) return showStatus("Signed out", "high", "The token is no longer accepted.");
    const since = heardAt ? ` What is shown dates from ${moment(heardAt.toISOString())}.` : "";
    return showStatus("Disconnected", "high", `The monitor does not answer.${since} Trying again.`);
  }
  if (sensor !== (view().get("sensor") ?? "")) return;
  heardAt = new Date();
  showSensors(state, sensor);
  document.body.classList.toggle("of-files", !state.is_live);
  if (!state.is_live) return showStatus(`${counted(state.flows, "flow")} from files; ${counted(state.queued_incidents, "incident")} in the queue`, "quiet");
  const rate = state.flows_by_second.slice(-5).reduce((sum, flows) => sum + flows) / 5;
  if (!state.broker_connected) showStatus("Broker unreachable", "high", "The monitor cannot reach Kafka, so nothing here is current.");
  else if (state.catching_up) showStatus("Catching up", "medium", "The monitor is still reading what came before it started, so nothing here is current yet.");
  else if (rate || sinceLastFlow(sensor) < LIVE_S) showStatus("Live", "good");
  else if (state.lag_messages > 1) showStatus("Flows are waiting: is a worker running?", "medium");
  else showStatus(state.flows || sinceLastFlow(sensor) < Infinity ? "Idle: no new flows" : state.lag_messages === 0 && state.all_incidents ? "Up to date" : "Waiting for flows", "quiet");
  if (shownView() !== "queue") return;
  showChartNotes(state);
  showTiles(state, rate);
  showFigures(state);
  showComparisons(state);
  showDrift(state);
  showModels(state);
  showCharts(state);
}

function showStatus(text, tone, notice = "") {
  Object.assign(byId("status"), { textContent: text, className: tone });
  Object.assign(byId("notice"), { textContent: notice, hidden: !notice });
  document.body.classList.toggle("stale", Boolean(notice));
}

// The chosen sensor stays on offer while a restarted monitor has yet to meet it.
function showSensors(state, chosen) {
  const names = [...new Set([...state.sensors, chosen])].filter(Boolean);
  const all = names.length > 1 ? [new Option("all sensors", "")] : [];
  fill(byId("sensor"), [names, chosen], () => [...all, ...names.map((name) => new Option(name, name, false, name === chosen))]);
  byId("choice").hidden = !names.length || shownView() !== "queue";
}

function showChartNotes(state) {
  document.querySelector(".of-sensor").textContent = state.tracks.length ? `of ${state.sensor}, window by window; times are UTC` : "";
  byId("no-scores").textContent = state.tracks.length ? "" : "Scores appear once a worker with a model has judged a window of flows.";
}

function showTiles(state, rate) {
  const most = Math.max(...state.flows_by_second, 1);
  const spark = state.flows_by_second.map((flows) => Object.assign(make("i"), { style: `height: ${(100 * flows) / most}%` }));
  const { adapted, frozen } = state.catching_up ? {} : comparedFigures(state);
  const lacking = state.catching_up ? "catching up" : adapted?.count ? "" : "needs labels";
  const hasAttacks = adapted?.recall != null;
  const twin = (text) => lacking || (frozen ? `${text} frozen` : "no frozen twin");
  const isKnown = state.flows || state.all_incidents;
  const weak = state.weak_findings ? `; weak findings outside them: ${whole(state.weak_findings)}` : "";
  const counts = `${whole(state.open_incidents)} open, ${whole(state.all_incidents)} in all${weak}`;
  const of = state.sensors.length > 1 && !view().get("sensor") ? `, ${state.sensor}` : "";
  byId("tiles").replaceChildren(
    tile("In the queue", isKnown ? whole(state.queued_incidents) : "-", state.queued_incidents ? "high" : "", counts),
    tile(`Traffic${of}`, ...traffic(state)),
    tile(`F1 so far${of}`, hasAttacks ? fixed(adapted.f1) : "-", "", lacking || (hasAttacks ? twin(fixed(frozen?.f1)) : "no attack windows yet")),
    tile(`False alarms so far${of}`, percent(adapted?.false_alarm_rate), "", twin(percent(frozen?.false_alarm_rate))),
    tile("Flows scored a second", whole(rate), "", make("div.spark", spark)),
    tile("Lag of all sensors, in messages", state.lag_messages == null ? "-" : whole(state.lag_messages), "", `${counted(state.flows, "flow")} scored`),
  );
}

function traffic({ drift, drift_history: history, unfamiliar, sensor }) {
  if (silenceOf(sensor)) return ["Stopped", "high", "no flows come from this sensor"];
  const [word, tone, meaning] = STATES[drift?.state] ?? ["-", "quiet", "not known yet"];
  const others = unfamiliar.filter((name) => name !== sensor).length;
  const earlier = drift?.state === "familiar" && history.findLast((point) => point.state === "unfamiliar");
  if (earlier) return [word, "", `but unfamiliar at ${moment(earlier.timestamp)}`];
  return [word, tone, others ? `${counted(others, "other sensor")} unfamiliar` : meaning];
}

byId("sensor").addEventListener("change", (event) => {
  changeView({ sensor: event.target.value, page: "", zoom: "" });
  refresh();
});
byId("look-up").addEventListener("submit", (event) => {
  event.preventDefault();
  const host = event.target.elements.of.value.trim();
  if (host) go(addressOf({ of: host }));
  event.target.reset();
});
addEventListener("popstate", () => {
  openView();
  refresh();
});
startQueue(refresh);
openView();
(async function keepFresh() {
  try {
    await refresh();
  } finally {
    setTimeout(keepFresh, 1000);
  }
})();
