// One row of the queue, which opens to show the incident and take a verdict on it.
import { changeView, linkTo, view } from "./address.js";
import { ask, causeOf } from "./api.js";
import { counted, featureTable, fill, link, make, period, whole } from "./elements.js";
import { flowsPanel } from "./flows.js";

const LEVELS = { 1: "high", 2: "medium", 3: "low" };
const REVIEWS = {
  conflict: ["conflicting marks", "Parts of it were marked benign and others attack, before they merged. Look again."],
  grown: ["grown since", "It has flows that came after the mark. Look again."],
};
const ACTIONS = { benign: "Mark as benign", attack: "Mark as attack", clear: "Clear the mark" };
const MARKING_S = 120;
const MARK_ARRIVES_MS = 10_000;

export class IncidentRow {
  #id;
  #path;
  #shown = null;
  #isLoading = false;
  #confirmed = null;
  #parts = {
    summary: make("summary", "Loading"),
    notice: make("p.medium"),
    facts: make("div"),
    outcome: Object.assign(make("span.quiet"), { role: "status" }),
    rules: make("div"),
    findings: make("div"),
  };
  #buttons = Object.entries(ACTIONS).map(([verdict, text]) => {
    const button = make("button", text);
    button.addEventListener("click", () => this.#mark(verdict));
    return button;
  });

  constructor(id) {
    this.#id = id;
    this.#path = `incidents/${encodeURIComponent(id)}`;
    const { summary, notice, facts, outcome, rules, findings } = this.#parts;
    const actions = make("div.actions", this.#buttons, outcome);
    const body = make("div", notice, facts, actions, rules, findings, flowsPanel(this.#path), this.#links());
    this.element = make("details.incident", summary, body);
    this.element.addEventListener("toggle", () => {
      if (this.element.open || view().get("incident") === id) {
        changeView({ incident: this.element.open ? id : "" }, { isNewStep: false });
      }
      this.refresh();
    });
  }

  show(standing) {
    if (!this.element.open || !this.#shown) this.#showHeadline(standing);
    return this.element;
  }

  // The queue calls it every second, so a load that failed is tried again.
  async refresh() {
    if (!this.element.open || this.#isLoading) return;
    this.#isLoading = true;
    try {
      this.#showInFull(await ask(this.#path));
    } catch (error) {
      fill(this.#parts.notice, causeOf(error), () => [`It could not be loaded: ${causeOf(error)} Trying again.`]);
    } finally {
      this.#isLoading = false;
    }
  }

  #showHeadline({ incident, verdict, review }) {
    fill(this.#parts.summary, [incident, verdict, review], () => headline(incident, verdict, review));
  }

  #showInFull(full) {
    const { incident, verdict, review } = full;
    const { notice, facts, rules, findings } = this.#parts;
    const isMerged = incident.incident_id !== this.#id;
    this.#shown = full;
    this.#showHeadline(full);
    fill(notice, [isMerged && incident.incident_id, review], () => [
      isMerged && ["This has merged into ", link(`incident ${incident.incident_id.slice(0, 8)}`, linkTo(incident.incident_id)), ", which is shown here. "],
      REVIEWS[review]?.[1],
    ]);
    fill(facts, incident, () => factsOf(incident));
    fill(findings, full.findings, () => [
      make("h3", full.findings.length < incident.runs ? `The first ${full.findings.length} of ${whole(incident.runs)} findings` : counted(incident.runs, "finding")),
      full.findings.map((alert) => this.#findingRow(alert)),
    ]);
    fill(rules, [verdict, full.rules], () =>
      verdict === "benign" && full.rules ? [make("p.quiet", "To stop hearing of it, add this to your suppression rules:"), make("pre", full.rules)] : [],
    );
    this.#buttons.at(-1).hidden = !verdict && !review;
    this.#dropStaleConfirmation(verdict);
  }

  #findingRow(alert) {
    const about = alert.driftgate;
    const earlier = this.#parts.findings.querySelector(`[data-run="${CSS.escape(about.run_id)}"]`);
    const row = make("details.alert", make("summary", about.title), findingFacts(alert));
    row.dataset.run = about.run_id;
    row.open = Boolean(earlier?.open);
    return row;
  }

  // Someone else may have changed the mark since this one was confirmed.
  #dropStaleConfirmation(verdict) {
    const confirmed = this.#confirmed;
    if (!confirmed) return;
    if (confirmed.verdict === (verdict ?? "clear")) confirmed.hasArrived = true;
    else if (confirmed.hasArrived || Date.now() > confirmed.at + MARK_ARRIVES_MS) {
      this.#confirmed = null;
      this.#parts.outcome.textContent = "";
    }
  }

  async #mark(verdict) {
    const { outcome } = this.#parts;
    if (!this.#shown || this.element.ariaBusy) return;
    this.#confirmed = null;
    this.element.ariaBusy = "true"; // disabling the button would take its focus
    outcome.textContent = "Finding its flows";
    try {
      const { flows } = await ask(`${this.#path}/verdict`, { body: { verdict, seen: this.#shown.seen }, seconds: MARKING_S });
      const done = verdict === "clear" ? `Cleared the mark on ${counted(flows, "flow")}.` : `Labelled ${counted(flows, "flow")} ${verdict}.`;
      outcome.textContent = `${done} Workers that run with --feedback follow.`;
      this.#confirmed = { verdict, at: Date.now() };
    } catch (error) {
      outcome.textContent = `Not marked: ${causeOf(error)}`;
    }
    this.element.ariaBusy = null;
  }

  #links() {
    const name = `incident-${this.#id.slice(0, 8)}`;
    return make(
      "p.links",
      link("Link", linkTo(this.#id)),
      link("JSON", `api/${this.#path}`, { download: `${name}.json` }),
      link("Findings as CSV", `api/${this.#path}/findings.csv`, { download: `${name}.csv` }),
      link("Flows as CSV", `api/${this.#path}/flows.csv`, { download: `${name}-flows.csv` }),
    );
  }
}

function headline(incident, verdict, review) {
  const level = LEVELS[incident.severity] ?? "low";
  const flows = `${incident.estimated.includes("flows") ? "about " : ""}${counted(incident.flows, "flow")}`;
  const tags = [
    make(`span.tag.${level}`, level),
    incident.kinds.map((kind) => make("span.tag.kind", kind)),
    incident.status === "open" && make("span.tag.quiet", "open"),
    incident.held_back && make("span.tag.quiet", "over the budget"),
    verdict && make(verdict === "benign" ? "span.tag.good" : "span.tag.high", `marked ${verdict}`),
    review && make("span.tag.medium", REVIEWS[review][0]),
  ];
  const more = incident.runs > 1 ? ` \u00b7 ${whole(incident.runs)} findings` : "";
  return [make("b", incident.title), make("small", tags.flat(), ` ${period(incident.first_seen, incident.last_seen)} \u00b7 ${flows}${more}`)];
}

function factsOf(incident) {
  const counts = (name, field) => breakdown(name, incident[field], incident.estimated.includes(field));
  return [
    counts("Begun by", "sources"),
    counts("Sent to", "destinations"),
    counts("On ports", "destination_ports"),
    incident.estimated.includes("flows") && make("p.quiet", "Its findings share flows, so the totals are estimates. Each finding's own are exact."),
    make("p.quiet", `Seen by ${incident.sensors.join(", ")} \u00b7 id ${incident.incident_id}`),
  ];
}

function findingFacts({ driftgate: about, alert }) {
  const technique = alert.metadata.mitre_technique_id ? ` MITRE ATT&CK ${alert.metadata.mitre_technique_id}.` : "";
  const by = about.model_version ? `, by model version ${about.model_version}` : "";
  const evidence = Object.entries(about.evidence).map(([name, value]) => `${name.replaceAll("_", " ")}: ${value.toLocaleString("en")}`);
  const counts = (name, field) => breakdown(name, about.totals[field].leading.slice(0, 5), !about.totals[field].is_complete);
  return [
    make("p.quiet", `${period(about.flows.start, about.flows.end)}. Score ${about.peak.toFixed(1)} against a threshold of 1${by}.${technique}`),
    make("p.quiet", evidence.join("; ")),
    counts("Begun by", "sources"),
    counts("Sent to", "destinations"),
    counts("On ports", "destination_ports"),
    about.features.length && featureTable(about.features, "here"),
  ];
}

function breakdown(name, counts, isEstimate) {
  const listed = counts.map((each) => `${each.value} (${whole(each.flows)})`).join(", ");
  return listed && make("p", make("span.quiet", `${name} `), listed, isEstimate && make("span.quiet", " (estimated)"));
}
