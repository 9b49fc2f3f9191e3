// Builds elements. Strings always become text nodes, so nothing from a flow is ever read as markup.

export const byId = (id) => document.getElementById(id);

export function make(tagAndClasses, ...children) {
  const [tag, ...classes] = tagAndClasses.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.flat().filter(Boolean));
  return element;
}

// On a narrow screen a row becomes a block, and each cell shows its column's name. The first `words` columns hold text.
export function table(columns, rows, { words = 1 } = {}) {
  const cell = (tag) => (content, at) => {
    const element = make(at < words ? `${tag}.words` : tag, content);
    element.dataset.column = columns[at];
    return element;
  };
  const head = make("thead", make("tr", columns.map(cell("th"))));
  return make("div.scrolls", make("table", head, make("tbody", rows.map((cells) => make("tr", cells.map(cell("td")))))));
}

export const button = (text, onclick) => Object.assign(make("button", text), { onclick });
export const tile = (title, value, tone, note) => make("div.tile", make("small", title), make(tone ? `b.${tone}` : "b", value), make("small", note));
export const link = (text, href, more = {}) => Object.assign(make("a", text), { href, ...more });

// Leaves the element alone unless what it shows has changed, and says whether it has. A link or list keeps its place.
export function fill(element, shown, children) {
  const content = JSON.stringify(shown);
  if (element.shownContent === content) return false;
  element.shownContent = content;
  const focused = element.contains(document.activeElement) && document.activeElement.href;
  const scrolled = element.querySelector(".scrolls")?.scrollTop;
  element.replaceChildren(...children().flat().filter(Boolean));
  if (focused) [...element.querySelectorAll("a")].find((each) => each.href === focused)?.focus({ preventScroll: true });
  if (scrolled) element.querySelector(".scrolls")?.scrollTo(0, scrolled);
  return true;
}

export const whole = (value) => Math.round(value).toLocaleString("en");
export const fixed = (value, digits = 3) => (value == null ? "-" : value.toFixed(digits));
export const percent = (value) => (value == null ? "-" : `${(100 * value).toFixed(2)}%`);
export const moment = (time) => `${time.slice(0, 19).replace("T", " ")}\u00a0UTC`;
export const minute = (time) => time.slice(0, 16).replace("T", " ");

export function size(bytes) {
  const [unit, length] = [["TB", 1e12], ["GB", 1e9], ["MB", 1e6], ["kB", 1e3]].find((each) => bytes >= each[1]) ?? ["B", 1];
  return `${(bytes / length).toFixed(length > 1 ? 1 : 0)}\u00a0${unit}`;
}

export function period(first, last) {
  const isOneDay = first.slice(0, 10) === last.slice(0, 10);
  return `${first.slice(0, 19).replace("T", " ")} to ${moment(last).slice(isOneDay ? 11 : 0)}`;
}

export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

export function measure(value, unit) {
  if (unit === "us" && Math.abs(value) >= 1e3) {
    return Math.abs(value) >= 1e6 ? measure(value / 1e6, "s") : measure(value / 1e3, "ms");
  }
  const digits = value.toLocaleString("en", { maximumSignificantDigits: 3, notation: value >= 1e7 ? "compact" : "standard" });
  return `${digits}\u00a0${unit === "us" ? "\u00b5s" : unit}`.trim();
}

export const plainNames = new Map();
export const plainName = (feature) => plainNames.get(feature.name) ?? feature.name;

export function featureTable(features, now) {
  const rows = features.map((feature) => {
    const bar = make("span.bar");
    bar.style.width = `${Math.min(Math.abs(feature.deviations), 12) * 0.3}rem`;
    const distance = `${feature.deviations > 0 ? "+" : ""}${feature.deviations.toFixed(1)}\u00a0sd`;
    return [plainName(feature), measure(feature.value, feature.unit), measure(feature.baseline, feature.unit), [bar, distance]];
  });
  return table(["feature", now, "usually", "distance"], rows);
}
