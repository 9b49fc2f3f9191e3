// An incident's findings. Each keeps its place and its element, so one that is open or in focus stays so.
import { counted, featureTable, fill, make, period, whole } from "./elements.js";
import { commas, hostLink, withLinks } from "./hosts.js";

export class Findings {
  #heading = make("h3");
  #rows = new Map();
  element = make("div", this.#heading);

  show({ incident, findings, evidence, listed }) {
    const isCut = findings.length < incident.runs;
    this.#heading.textContent = isCut ? `The first ${findings.length} of ${whole(incident.runs)} findings; the CSV has all` : counted(incident.runs, "finding");
    const current = new Map(findings.map((alert) => [alert.driftgate.run_id, alert]));
    for (const [id, row] of this.#rows) {
      if (current.has(id)) continue;
      row.remove();
      this.#rows.delete(id);
    }
    for (const [id, alert] of current) {
      if (!this.#rows.has(id)) this.#rows.set(id, this.element.appendChild(make("details.alert", make("summary"), make("div"))));
      const [summary, body] = this.#rows.get(id).children;
      fill(summary, alert.driftgate.title, () => withLinks(alert.driftgate.title, listed));
      fill(body, alert, () => factsOf(alert, evidence[id]));
    }
  }
}

function factsOf({ driftgate: about, alert }, evidence) {
  const technique = alert.metadata.mitre_technique_id ? ` MITRE ATT&CK ${alert.metadata.mitre_technique_id}.` : "";
  const by = about.model_version ? `, by model version ${about.model_version}` : "";
  return [
    make("p.quiet", `${period(about.flows.start, about.flows.end)}. Score ${about.peak.toFixed(1)} against a threshold of 1${by}.${technique}`),
    signals("For", "high", evidence.for),
    signals("Against", "good", evidence.against),
    make("ul.evidence", evidence.figures.map(([label, value]) => make("li", make("span.quiet", `${label}: `), withLinks(value, [])))),
    evidence.advice && make("p", make("span.quiet", "To check: "), evidence.advice),
    namesLine(about.names),
    ...breakdowns((field) => about.totals[field].leading, (field) => !about.totals[field].is_complete),
    about.features.length && featureTable(about.features, "here"),
  ];
}

const signals = (label, tone, texts) => texts.length && make("p", make(`span.${tone}`, `${label}: `), withLinks(`${texts.join(". ")}.`, []));

export const namesLine = (names = []) => names.length && make("p", make("span.quiet", "Names "), commas(names.map(hostLink)));

export function breakdowns(countsOf, isEstimate) {
  const sides = [["Begun by", "sources", hostLink], ["Sent to", "destinations", hostLink], ["On ports", "destination_ports", String]];
  return sides.map(([label, field, shown]) => {
    const listed = countsOf(field).map((each) => make("span", shown(each.value), ` (${whole(each.flows)})`));
    return listed.length && make("p", make("span.quiet", `${label} `), commas(listed), isEstimate(field) && make("span.quiet", " (estimated)"));
  });
}
