// The list of incidents. Rows are kept between updates, so that an opened one stays open.
import { byId, counted, featureTable, make, measure, moment, whole } from "./elements.js";

const LEVELS = { 1: "high", 2: "medium", 3: "low" };
const REASONS = {
  classifier: "resembles a known attack",
  novelty: "unlike normal traffic",
  "classifier+novelty": "unusual, and resembles a known attack",
};
const rows = new Map();

export function showIncidents(state) {
  const list = byId("incidents");
  const shown = state.incidents.map(({ incident, verdict }) => {
    const id = incident.incident_id;
    const row = rows.get(id) ?? rows.set(id, newRow(id)).get(id);
    const content = JSON.stringify([incident, verdict]);
    if (row.content !== content) {
      row.content = content;
      row.summary.replaceChildren(...headline(incident, verdict));
      if (row.element.open) row.load();
    }
    return row.element;
  });
  for (const [id, row] of rows) {
    if (!shown.includes(row.element) && rows.delete(id)) row.element.remove();
  }
  shown.forEach((element, place) => list.children[place] === element || list.insertBefore(element, list.children[place]));
  const hidden = state.all_incidents > shown.length ? `; the latest ${shown.length} are listed` : "";
  byId("incident-count").textContent = shown.length ? `of all sensors${hidden}` : "";
  byId("no-incidents").textContent = shown.length ? "" : absence(state);
}

function absence(state) {
  if (!state.flows) return "Nothing has been scored yet, so nothing is known.";
  const none = `No alerts on ${counted(state.flows, "flow")}.`;
  return state.unfamiliar.length ? `${none} The traffic is unfamiliar to the model, so that proves little.` : none;
}

function headline(incident, verdict) {
  const level = LEVELS[incident.severity] ?? "low";
  const [port] = incident.destination_ports;
  const hosts = `${incident.attacker ?? "several hosts"} \u2192 ${incident.victim ?? "several hosts"}`;
  const who = incident.sources.length ? hosts : `Sensor ${incident.sensors.join(", ")}`;
  const service = !port ? "" : 2 * port.flows >= incident.flows ? `, port ${port.value}` : ", several ports";
  const sameDay = incident.first_seen.slice(0, 10) === incident.last_seen.slice(0, 10);
  const when = `${moment(incident.first_seen)} to ${moment(incident.last_seen).slice(sameDay ? 11 : 0)}`;
  const [lead] = incident.features;
  const why = lead ? `: ${lead.name} ${measure(lead.value, lead.unit)}, usually ${measure(lead.baseline, lead.unit)}` : "";
  return [
    make("b", who + service),
    make(`span.tag.${level}`, level),
    make(incident.status === "open" ? "span.tag.high" : "span.tag.quiet", incident.status),
    verdict ? make(verdict === "benign" ? "span.tag.good" : "span.tag.high", `marked ${verdict}`) : "",
    make("small", `${when} \u00b7 ${counted(incident.flows, "flow")} \u00b7 peak ${incident.peak.toFixed(1)}`),
    make("small", REASONS[incident.reason] + why),
  ];
}

function newRow(id) {
  const [summary, facts, alerts, outcome] = [make("summary"), make("div"), make("div"), make("span.quiet")];
  const address = `api/incidents/${encodeURIComponent(id)}`;
  const buttons = ["benign", "attack"].map((verdict) => {
    const button = make("button", `Mark as ${verdict}`);
    button.addEventListener("click", async () => {
      buttons.forEach((each) => (each.disabled = true));
      outcome.textContent = await mark(address, verdict);
      buttons.forEach((each) => (each.disabled = false));
    });
    return button;
  });
  outcome.role = "status";
  const element = make("details.incident", summary, make("div", facts, make("div.actions", buttons, outcome), alerts));
  const known = new Map();

  async function load() {
    try {
      const { incident, alerts: latest } = await (await fetch(address)).json();
      const total = counted(incident.alerts, "alert");
      facts.replaceChildren(make("p.quiet", `Seen by ${incident.sensors.join(", ")} \u00b7 id ${id}`), ...explanation(incident));
      alerts.replaceChildren(
        make("h3", latest.length < incident.alerts ? `The latest ${latest.length} of ${total}` : total),
        ...latest.map((alert) => known.get(alert.alert_id) ?? known.set(alert.alert_id, alertRow(alert)).get(alert.alert_id)),
      );
    } catch {
      facts.replaceChildren(make("p.high", "The alerts could not be loaded."));
    }
  }
  element.addEventListener("toggle", () => element.open && load());
  return { element, summary, load };
}

async function mark(address, verdict) {
  try {
    const body = JSON.stringify({ verdict });
    const response = await fetch(`${address}/verdict`, { method: "POST", headers: { "Content-Type": "application/json" }, body });
    if (!response.ok) return `Not marked: ${await response.text()}`;
    const { flows } = await response.json();
    return `Labelled ${counted(flows, "flow")} ${verdict}. Workers that run with --feedback will learn from it.`;
  } catch {
    return "Not marked: the monitor does not answer.";
  }
}

function explanation(about) {
  const peers = (name, counts) =>
    counts.length ? make("p", make("span.quiet", `${name} `), counts.map((each) => `${each.value} (${whole(each.flows)})`).join(", ")) : "";
  return [
    featureTable(about.features, "here"),
    peers("From", about.sources),
    peers("To", about.destinations),
    peers("Ports", about.destination_ports),
  ];
}

function alertRow(alert) {
  const about = alert.driftgate;
  const line = [moment(alert.timestamp).slice(11), about.key, counted(about.flows.count, "flow"), about.reason];
  const reading = `Score ${about.score} against a threshold of ${about.threshold}, by model version ${about.model_version}.`;
  return make("details.alert", make("summary", line.join(" \u00b7 ")), make("p.quiet", reading), explanation(about));
}
