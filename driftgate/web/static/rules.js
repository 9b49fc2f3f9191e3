// The suppression rules: what each has hidden, and a way to undo those that the page applied.
import { linkTo } from "./address.js";
import { READING, abilities, ask, causeOf } from "./api.js";
import { button, byId, counted, link, make, moment, whole } from "./elements.js";
import { commas, hostLink } from "./hosts.js";

const HOSTS = ["src", "dst", "host", "name", "domain"];
let loads = 0;

export async function openRules(news = "") {
  const asked = ++loads;
  const status = byId("rules-status");
  let book;
  try {
    book = await ask("rules");
  } catch (error) {
    byId("rule-list").replaceChildren();
    return Object.assign(status, { textContent: `They cannot be shown: ${causeOf(error)}`, className: "high" });
  }
  const none = book.file ? "There are none. Mark an incident as benign, and a rule is offered." : "This page has no file of rules. Start it with --suppress FILE.";
  Object.assign(status, { textContent: `${news} ${book.entries.length ? "" : none}`.trim(), className: "quiet" });
  byId("rules-file").textContent = book.file ? `in ${book.file}` : "";
  const hidden = book.entries.map(() => make("p.quiet", "Counting what it has hidden"));
  byId("rule-list").replaceChildren(...book.entries.map((entry, at) => entryView(entry, hidden[at])));
  for (const [at, entry] of book.entries.entries()) {
    if (asked === loads) hidden[at].replaceWith(await hiddenView(entry)); // one at a time, since each is a search
  }
}

function entryView(entry, hidden) {
  const [{ reason, expires }] = entry.rules;
  const origin = entry.applied ? [`Applied ${moment(entry.applied)} for `, link(`incident ${entry.incident.slice(0, 8)}`, linkTo(entry.incident))] : "Written in the file, and changed only there";
  const expiry = entry.has_expired ? make("span.tag.medium", `expired ${expires}`) : make("span.tag.quiet", expires ? `until ${expires}` : "no expiry");
  const undo = entry.applied && button("Undo", () => takeBack(entry));
  return make("div.rule", make("p", make("b", reason), " ", expiry), make("ul.news", entry.rules.map(conditionsView)), hidden, make("div.actions", undo, make("small", origin)));
}

export function conditionsView({ reason, expires, ...conditions }) {
  const shown = (name, value) => (HOSTS.includes(name) && !/[!,]/.test(value) ? hostLink(value) : String(value));
  return make("li", Object.entries(conditions).map(([name, values]) => make("span", make("span.quiet", ` ${name} `), commas([values].flat().map((value) => shown(name, value))))));
}

async function hiddenView(entry) {
  try {
    const { since, flows, last_seen: last, pairs, leading, caution } = await ask(`rules/${entry.id}/hidden`, READING);
    const listed = leading.map((pair) => make("span", hostLink(pair.src_ip), " to ", hostLink(pair.dst_ip), ` (${whole(pair.flows)})`));
    const count = abilities.is_live ? `It has hidden ${counted(flows, "flow")} since ${moment(since)}` : `It covers ${counted(flows, "flow")} of these files`;
    const more = pairs > leading.length ? `, and ${counted(pairs - leading.length, "more pair")}` : "";
    return make("p", count, flows && [`, the last from ${moment(last)}: `, ...commas(listed), more], ". ", make("span.medium", caution));
  } catch (error) {
    return make("p.high", `What it has hidden is not known: ${causeOf(error)}`);
  }
}

async function takeBack(entry) {
  try {
    await ask(`rules/${entry.id}/undo`, { body: {} });
    openRules(`"${entry.rules[0].reason}" is undone. What it hid is not judged again.`);
  } catch (error) {
    openRules(`It was not undone: ${causeOf(error)}`);
  }
}
