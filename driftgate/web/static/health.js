// The strip under the header: what keeps the service from detecting, and on a click every check.
import { abilities, ask } from "./api.js";
import { byId, counted, fill, make } from "./elements.js";

const TONES = { ok: "good", note: "quiet", warning: "medium", fault: "high" };
const RANKS = Object.keys(TONES);
const headline = make("summary");
const troubles = make("ul");
const others = make("ul");
byId("health").append(troubles, make("details", headline, others));
let checks = [];

// For the tile that would otherwise call a stopped sensor's traffic familiar.
export const silenceOf = (sensor) => checks.find((each) => each.subject === `sensor ${sensor}` && each.status === "fault");

// In seconds, or Infinity before any. Until there is a model there are no scores, and only this shows that flows come.
export const sinceLastFlow = (sensor) =>
  Math.min(...checks.filter((each) => each.figures.flows && (!sensor || each.subject === `sensor ${sensor}`)).map((each) => each.figures.silent_seconds));

const line = (check) => make("li", make(`b.${TONES[check.status]}`, check.status), make("b", check.subject), make("span", check.text));

function show(report) {
  checks = report.checks.toSorted((one, other) => RANKS.indexOf(other.status) - RANKS.indexOf(one.status));
  const bad = checks.filter((each) => RANKS.indexOf(each.status) >= RANKS.indexOf("warning"));
  const rest = checks.filter((each) => !bad.includes(each));
  const notes = rest.filter((each) => each.status === "note").length;
  const isWatched = !checks.some((each) => each.subject === "parts and sensors");
  const verdict = report.impaired ? "Detection is impaired" : "Detection goes on, but something needs a look";
  byId("health").className = report.status;
  byId("health").hidden = !isWatched;
  fill(troubles, bad, () => (bad.length ? [make("li", make(`h2.${TONES[report.status]}`, verdict)), ...bad.map(line)] : []));
  fill(others, rest, () => rest.map(line));
  const passed = `${counted(rest.length, bad.length ? "other check" : "check")}${notes ? `, ${notes} with a note` : ""}`;
  headline.textContent = bad.length ? passed : `The service is healthy: ${passed}`;
}

(async function keepFresh() {
  try {
    show(await ask("health"));
  } catch {
    checks = [];
    byId("health").hidden = true; // the page says that it is disconnected, and an old all-clear must not stand
  } finally {
    if (abilities.is_live) setTimeout(keepFresh, 2000);
  }
})();
