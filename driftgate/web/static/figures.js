// What a researcher reads: whether adaptation helps, how the traffic has drifted, and which model serves.
import { byId, counted, featureTable, fill, fixed, make, measure, moment, percent, plainName, table } from "./elements.js";

const TURNS = {
  suspected: "a change across most services was seen, and is being learned",
  accepted: "the change was accepted as the new normal",
  returned: "traffic went back to a state known before",
};
const SHOWN_NEWS = 6;
const SHOWN_VERSIONS = 5;

// A twin that was started late has seen fewer windows, so everything is compared on those.
export function comparedFigures({ tracks, compared }) {
  return compared.frozen ?? Object.fromEntries(tracks.slice(0, 1).map((track) => [track.name, track.figures]));
}

export function showFigures(state) {
  const { tracks, compared } = state;
  const figures = comparedFigures(state);
  const { adapted, frozen } = figures;
  byId("verdict").textContent = state.catching_up ? "The monitor is catching up." : verdict(adapted, frozen, tracks[0]?.figures);
  fill(byId("figures"), [figures, tracks.map((track) => track.figures), state.catching_up], () => {
    if (!adapted?.count || state.catching_up) return [];
    const unadapted = tracks.filter((track) => !compared.frozen && track.name === "static").map((track) => [track.name, track.figures]);
    const method = tracks[0].method;
    const named = Object.entries(figures).map(([name, each]) => [name === "adapted" && method ? `adapted (${method})` : name, each]);
    return [figuresTable([...named.filter(([name]) => name !== "shadow"), ...unadapted], adapted)];
  });
}

export function showComparisons({ comparisons, catching_up: isCatchingUp }) {
  byId("workers").hidden = !comparisons.length;
  fill(byId("comparisons"), [comparisons, isCatchingUp], () => {
    if (isCatchingUp) return [make("p.quiet", "The monitor is catching up.")];
    return comparisons.flatMap(({ title, columns, rows, verdict: words }) => [make("h3", title), make("p", words), rows.length && table(columns, rows)]);
  });
}

function figuresTable(named, adapted) {
  const hasAttacks = adapted.recall != null;
  const onWindows = (columns, rows) => make("div", make("p.quiet", `On ${counted(adapted.count, "labelled window")}:`), table(["", ...columns], rows));
  if (!hasAttacks) return onWindows(["false alarms"], named.map(([name, each]) => [name, percent(each.false_alarm_rate)]));
  const rows = named.map(([name, each]) => [name, fixed(each.f1), fixed(each.recall), percent(each.false_alarm_rate), fixed(each.auc)]);
  return onWindows(["F1", "recall", "false alarms", "AUC"], [...rows, ["flag everything", fixed(adapted.all_attack_f1), "1.000", "100%", "-"]]);
}

function verdict(adapted, frozen, onAllWindows) {
  if (!adapted?.count) return "That takes labels to measure, and none have met a score yet.";
  const hasAttacks = adapted.recall != null;
  const noAttacks = hasAttacks ? "" : " No attack window has come, so there is no F1, and only false alarms count.";
  if (!frozen) return `Start the worker with --twin to compare it with its frozen twin.${noAttacks}`;
  const gain = hasAttacks ? adapted.f1 - frozen.f1 : 0;
  const fewer = (frozen.false_alarm_rate ?? 0) - (adapted.false_alarm_rate ?? 0);
  const helps = gain > 0.01 || fewer > 0.005;
  const hurts = gain < -0.01 || fewer < -0.005;
  const word = helps && hurts ? "Mixed so far." : helps ? "Yes, so far." : hurts ? "No: it does harm so far." : "It makes little difference so far.";
  const late = adapted.count < onAllWindows.count ? ` The twin began late, so all are compared on its ${counted(adapted.count, "window")}.` : "";
  return `${word}${noAttacks}${late} The frozen twin follows no change and keeps its BatchNorm statistics; the bare classifier also lacks novelty and moving thresholds.`;
}

export function showDrift({ drift, drift_reason: reason, drift_history: history, onset, cautions }) {
  fill(byId("drift"), [drift, history, onset], () => {
    if (!drift) return [make("p.quiet", "Not known yet. It takes a worker with a model.")];
    const news = history.filter((point, at) => point.is_news && (at || point.state === "unfamiliar")).slice(-SHOWN_NEWS);
    return [
      make("p", `At ${moment(drift.timestamp)} the distance was ${drift.distance.toFixed(2)}. ${reason}`),
      onset && make("p.quiet", `This replay is altered by ${onset.change}, from the true onset on the chart.`),
      cautions.map((text) => make("p.medium", `This sensor ${text.startsWith("lacks") ? "" : "warns: "}${text}.`)),
      news.length && make("ul.news", news.map((point) => make("li", make("span.quiet", moment(point.timestamp)), ` ${newsOf(point)}`))),
      drift.moved.length && featureTable(drift.moved, "now"),
    ];
  });
}

function newsOf({ change, state, features }) {
  const moved = features.slice(0, 3).map((each) => `${plainName(each)} from ${measure(each.baseline, each.unit)} to ${measure(each.value, each.unit)}`);
  const isExplained = moved.length && (change || state === "unfamiliar");
  return (TURNS[change] ?? `traffic became ${state}`) + (isExplained ? `: ${moved.join("; ")}` : "");
}

export function showModels({ versions, compared, tracks }) {
  const shadow = tracks.find((track) => track.name === "shadow");
  byId("models").hidden = !versions.length && !shadow;
  fill(byId("versions"), versions, () => versions.slice(-SHOWN_VERSIONS).reverse().map(versionView));
  fill(byId("shadow"), [shadow?.flagged_share, compared.shadow], () => {
    if (!shadow) return [];
    const shares = `It has flagged ${percent(shadow.flagged_share)} of its windows, and the serving model ${percent(tracks[0].flagged_share)} of its own.`;
    const { adapted, shadow: challenger } = compared.shadow;
    return [
      make("p", `A shadow model scores the same flows, and raises no alert. ${shares}`),
      adapted.count && figuresTable([["serving", adapted], ["shadow", challenger]], adapted),
    ];
  });
}

function versionView({ version, status, fate, network, parent, reasons = [], fault }) {
  const tags = [status === "serving" && make("span.tag.good", "serving"), make("span.tag.quiet", fate ?? "unsound")];
  const heading = make("p", make("b", `Version ${version}`), network && ` ${network}${parent ? `, from version ${parent}` : ""} `, tags);
  return make("div.version", heading, make("ul.news", [...reasons, fault].filter(Boolean).map((reason) => make("li.quiet", reason))));
}
