// Marking an incident, and applying the suppression rules that a benign mark offers.
import { addressOf } from "./address.js";
import { READING, Refusal, abilities, ask, causeOf } from "./api.js";
import { button, counted, fill, link, make } from "./elements.js";
import { conditionsView } from "./rules.js";

const ACTIONS = { benign: "Mark as benign", attack: "Mark as attack", clear: "Clear the mark" };
const EXPIRIES = [["7 days", 7], ["30 days", 30], ["90 days", 90], ["a year", 365], ["never", ""]];
const NOTE_CHARACTERS = 500;
const MARK_ARRIVES_MS = 10_000;

export class VerdictPanel {
  #path;
  #shown = null;
  #confirmed = null;
  #presses = 0;
  #sending = Promise.resolve();
  #note = Object.assign(make("input"), { type: "text", maxLength: NOTE_CHARACTERS, placeholder: "why, for whoever looks next" });
  #buttons = Object.entries(ACTIONS).map(([verdict, text]) => button(text, () => this.#press(verdict)));
  #outcome = Object.assign(make("span.quiet"), { role: "status" });
  #keptNote = make("p.note");
  #rules = make("div");
  #expiry = make("select", EXPIRIES.map(([text, days]) => new Option(text, days, days === 30, days === 30)));
  #applied = Object.assign(make("span"), { ariaLive: "polite" });
  #applying = make("div.actions", make("label", "Expires after ", this.#expiry), button("Apply the rule", () => this.#apply()), this.#applied);

  constructor(path) {
    this.#path = path;
    this.#applying.hidden = true;
    const actions = make("div.actions", this.#buttons, this.#outcome);
    this.element = make("div.verdict", this.#keptNote, make("label.noting", "Note", this.#note), actions, this.#rules, this.#applying);
  }

  show(full) {
    const { verdict, review, note, rules, offered, uncovered } = full;
    this.#shown = full;
    fill(this.#keptNote, note, () => (note ? [make("span.quiet", "Noted: "), note] : []));
    const isNew = fill(this.#rules, [rules, uncovered, review, full.is_in_force, abilities.takes_rules], () => offerView(full));
    if (isNew) this.#applied.replaceChildren();
    this.#applying.hidden = !offered.length || !abilities.takes_rules || full.is_in_force;
    this.#applying.querySelector("button").textContent = offered.length > 1 ? `Apply the ${offered.length} rules` : "Apply the rule";
    this.#buttons.at(-1).hidden = !verdict && !review;
    this.#dropStaleConfirmation(verdict);
  }

  // Someone else may have changed the mark since this one was confirmed.
  #dropStaleConfirmation(verdict) {
    const confirmed = this.#confirmed;
    if (!confirmed) return;
    if (confirmed.verdict === (verdict ?? "clear")) {
      confirmed.hasArrived = true;
      if (confirmed.isInDoubt) this.#outcome.textContent = "It was saved after all.";
    } else if (confirmed.hasArrived || (!confirmed.isInDoubt && Date.now() > confirmed.at + MARK_ARRIVES_MS)) {
      this.#confirmed = null;
      this.#outcome.textContent = "";
    }
  }

  // Presses are sent in their order, so the last one stands.
  #press(verdict) {
    if (!this.#shown) return;
    const body = { verdict, seen: this.#shown.seen, note: this.#note.value };
    const press = ++this.#presses;
    this.#confirmed = null;
    this.#outcome.textContent = verdict === "clear" ? "Clearing the mark" : `Marking it ${verdict}`;
    this.#sending = this.#sending.then(async () => {
      const [words, confirmed] = await this.#send(body);
      if (press !== this.#presses) return;
      this.#outcome.textContent = words;
      this.#confirmed = confirmed;
    });
  }

  // Only a refusal of the request shows that nothing was saved. After a timeout the monitor may still be at work.
  async #send(body) {
    const { verdict } = body;
    const wasSo = verdict === (this.#shown.verdict ?? "clear");
    try {
      return [confirmation(await ask(`${this.#path}/verdict`, { body, ...READING })), { verdict, at: Date.now() }];
    } catch (error) {
      if (error instanceof Refusal && error.status < 500) return [`Not marked: ${error.message}`, null];
      return [`Not confirmed: ${causeOf(error)} It may still be saved.`, wasSo ? null : { verdict, isInDoubt: true }];
    }
  }

  async #apply() {
    const body = { offered: this.#shown.offered, note: this.#note.value, days: Number(this.#expiry.value) || null };
    try {
      await ask(`${this.#path}/rules`, { body });
      this.#applied.replaceChildren(make("span.good", "Applied."));
    } catch (error) {
      const outcome = error instanceof Refusal ? "Not applied" : "Not confirmed";
      this.#applied.replaceChildren(make("span.high", `${outcome}: ${causeOf(error)}`));
    }
  }
}

function confirmation({ verdict, flows, caution }) {
  if (!abilities.is_live) return verdict === "clear" ? "Cleared the mark." : "Marked, for as long as this page is served.";
  if (caution) return `The verdict is kept, but no flow was labelled. ${caution}`;
  const done = verdict === "clear" ? `Cleared the mark on ${counted(flows, "flow")}.` : `Labelled ${counted(flows, "flow")} ${verdict}.`;
  return `${done} Workers that run with --feedback follow.`;
}

function offerView({ rules, offered, uncovered, review, is_in_force: isInForce }) {
  const scope = review ? " It covers only what was marked benign." : "";
  const advice = (how) => make("p.quiet", `A mark alone does not stop the next alert. To stop hearing of it, ${how}.${scope}`);
  const listed = () => make("ul.news.offered", offered.map(conditionsView));
  const effect = abilities.is_live ? "This is suppressed." : "The next hunt with these rules suppresses this.";
  let offer = [advice("add this to your suppression rules, or start this page with --suppress FILE to apply it here"), make("pre", rules)];
  if (abilities.takes_rules) offer = [advice("apply what follows"), listed()];
  if (isInForce) offer = [make("p", make("span.good", `${effect}${scope} `), link("See or undo it", addressOf({ show: "rules" }))), listed()];
  return [
    rules && offer,
    uncovered.length && [
      make("p.medium", `No rule is offered for ${counted(uncovered.length, "finding")}, which no rule can name or which has changed since the mark:`),
      make("ul.news", uncovered.map((title) => make("li", title))),
    ],
  ];
}
