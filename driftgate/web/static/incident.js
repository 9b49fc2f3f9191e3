// One row of the queue, which opens to show the incident and take a verdict on it.
import { changeView, linkTo, view } from "./address.js";
import { Refusal, ask, causeOf } from "./api.js";
import { counted, fill, link, make, period, whole } from "./elements.js";
import { Findings, breakdowns, namesLine } from "./findings.js";
import { FlowsPanel } from "./flows.js";
import { withLinks } from "./hosts.js";
import { VerdictPanel } from "./verdict.js";

const LEVELS = { 1: "high", 2: "medium", 3: "low" };
const REVIEWS = {
  conflict: ["conflicting marks", "Parts of it were marked benign and others attack, before they merged. Look again."],
  grown: ["grown since", "It has flows that came after the mark. Look again."],
};
const DOUBTS = {
  later: "has gone on to involve this host since its last alert",
  checking: "its flows are being checked for this host",
  unknown: "may involve this host: not all its flows can be checked",
};

export class IncidentRow {
  #id;
  #path;
  #isLoaded = false;
  #isLoading = false;
  #doubt = null;
  #summary = make("summary", "Loading");
  #notice = make("p.medium");
  #facts = make("div");
  #findings = new Findings();
  #verdict;
  #flows;
  #loaded;

  // `id` may be the start of one. The element fires "loaded" with the whole id, once.
  constructor(id) {
    this.#id = id;
    this.#path = `incidents/${encodeURIComponent(id)}`;
    this.#verdict = new VerdictPanel(this.#path);
    this.#flows = new FlowsPanel(this.#path);
    this.#loaded = make("div", this.#facts, this.#verdict.element, this.#findings.element, this.#flows.element, this.#links());
    this.#loaded.hidden = true;
    this.element = make("details.incident", this.#summary, make("div", this.#notice, this.#loaded));
    this.element.addEventListener("toggle", () => {
      if (!this.element.isConnected) return;
      if (this.element.open || view().get("incident") === id) {
        changeView({ incident: this.element.open ? id : "" }, { isNewStep: false });
      }
      this.refresh();
    });
  }

  show(standing) {
    this.#doubt = standing.doubt;
    if (!this.element.open || !this.#isLoaded) this.#showHeadline(standing);
    return this.element;
  }

  // The queue calls it every second, so a load that failed is tried again.
  async refresh() {
    if (!this.element.open || this.#isLoading) return;
    this.#isLoading = true;
    try {
      this.#showInFull(await ask(this.#path));
    } catch (error) {
      const words = error instanceof Refusal ? error.message : `It could not be loaded: ${causeOf(error)} Trying again.`;
      fill(this.#notice, words, () => [words]);
      if (!this.#summary.shownContent) this.#summary.textContent = `Incident ${this.#id}`;
    } finally {
      this.#isLoading = false;
    }
  }

  #showHeadline({ incident, verdict, review }) {
    const standing = { incident, verdict, review, doubt: this.#doubt };
    fill(this.#summary, standing, () => headline(standing, withLinks(incident.title, [...incident.hosts, ...(incident.names ?? [])])));
  }

  #showInFull(full) {
    const { incident, review } = full;
    const isMerged = incident.incident_id !== full.linked_id;
    this.#showHeadline(full);
    fill(this.#notice, [isMerged && incident.incident_id, review], () => [
      isMerged && ["This has merged into ", link(`incident ${incident.incident_id.slice(0, 8)}`, linkTo(incident.incident_id)), ", which is shown here. "],
      REVIEWS[review]?.[1],
    ]);
    fill(this.#facts, incident, () => factsOf(incident));
    this.#verdict.show(full);
    this.#findings.show(full);
    this.#flows.follow(full.seen);
    this.#loaded.hidden = false;
    if (!this.#isLoaded) this.element.dispatchEvent(new CustomEvent("loaded", { detail: full.linked_id }));
    this.#isLoaded = true;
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

export function headline({ incident, verdict, review, doubt }, title) {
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
  const about = ` ${period(incident.first_seen, incident.last_seen)} \u00b7 ${flows}${more}`;
  return [make("b", title), make("small", tags.flat(), about, doubt && make("span.medium", ` \u00b7 ${DOUBTS[doubt]}`))];
}

function factsOf(incident) {
  return [
    ...breakdowns((field) => incident[field], (field) => incident.estimated.includes(field)),
    namesLine(incident.names),
    incident.estimated.includes("flows") && make("p.quiet", "Its findings share flows, so the totals are estimates. Each finding's own are exact."),
    make("p.quiet", `Seen by ${incident.sensors.join(", ")} \u00b7 id ${incident.incident_id}`),
  ];
}
