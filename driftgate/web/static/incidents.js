// The queue: its filters, its pages, and rows that stay where they are while someone works in one.
import { changeView, view } from "./address.js";
import { Refusal, ask } from "./api.js";
import { byId, counted, fill, whole } from "./elements.js";
import { hostLink } from "./hosts.js";
import { IncidentRow } from "./incident.js";

const FILTERS = ["host", "kind", "severity", "since", "until", "unmarked"];
const form = byId("filters");
const list = byId("incidents");
const rows = new Map();
let latestQuery = "";
let toReveal = null;

export function startQueue(refresh) {
  const apply = (event) => {
    event.preventDefault();
    const chosen = new FormData(form);
    if (FILTERS.every((name) => (chosen.get(name) ?? "") === (view().get(name) ?? ""))) return;
    changeView({ ...Object.fromEntries(FILTERS.map((name) => [name, chosen.get(name)])), page: "", incident: "" });
    closeAll();
    refresh();
  };
  for (const name of ["change", "search", "submit"]) form.addEventListener(name, apply);
  for (const [id, step] of [["previous", -1], ["next", 1]]) {
    byId(id).addEventListener("click", () => {
      changeView({ page: Number(byId("paging").dataset.page) + step, incident: "" });
      closeAll();
      refresh();
    });
  }
}

export function followAddress() {
  offerKinds([view().get("kind")].filter(Boolean));
  for (const name of FILTERS) {
    const input = form.elements[name];
    if (input.type === "checkbox") input.checked = view().has(name);
    else input.value = view().get(name) ?? "";
  }
  closeAll();
  const linked = view().get("incident");
  if (linked) {
    const row = rowFor(linked);
    list.prepend(row.element);
    row.element.open = true;
    row.element.addEventListener("loaded", ({ detail: wholeId }) => arriveAt(row.element, linked, wholeId));
  }
}

function arriveAt(element, linked, wholeId) {
  if (!element.isConnected) return;
  if (wholeId !== linked) {
    changeView({ incident: wholeId }, { isNewStep: false });
    return followAddress();
  }
  toReveal = element;
}

// Only once the tiles above it have been drawn is it known where it lies.
function reveal() {
  if (toReveal?.getBoundingClientRect().top > innerHeight / 2) toReveal.scrollIntoView();
  toReveal = null;
}

export async function showQueue(state) {
  const query = String(view());
  latestQuery = query;
  let found;
  try {
    found = await ask(`incidents?${query}`);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    byId("filter-fault").textContent = error.message;
    found = { incidents: [], kinds: [], found: 0, all: 0, page: 1, pages: 1, isRefused: true };
  }
  if (query !== latestQuery) return;
  if (!found.isRefused) byId("filter-fault").textContent = "";
  offerKinds(found.kinds);
  arrange(found.incidents);
  showPaging(found);
  const some = found.found < found.all ? `${whole(found.found)} of ${whole(found.all)}` : whole(found.all);
  const doubts = found.in_doubt ? `; ${whole(found.in_doubt)} only may involve it` : "";
  byId("incident-count").textContent = found.all ? `${some}, the most serious first${doubts}` : "";
  const words = found.found || found.isRefused ? "" : absence(state, found);
  const host = !found.isRefused && view().get("host");
  fill(byId("no-incidents"), [words, host], () => [words, host && [" See what ", hostLink(host), " did."]]);
  reveal();
}

function rowFor(id) {
  if (!rows.has(id)) rows.set(id, new IncidentRow(id));
  return rows.get(id);
}

export function closeAll() {
  for (const row of rows.values()) row.element.remove();
  rows.clear();
}

// Moving an element takes its focus away, so a row in use never moves. The others are placed around it.
function arrange(listed) {
  const isInUse = (element) => element.open || element.contains(document.activeElement);
  const wanted = listed.map((standing) => rowFor(standing.incident.incident_id).show(standing));
  const held = [...list.children].map((element, place) => [element, place]).filter(([element]) => isInUse(element));
  const order = wanted.filter((element) => !isInUse(element));
  for (const [element, place] of held) order.splice(place, 0, element);

  const anchor = held.find(([element]) => element.contains(document.activeElement))?.[0] ?? held[0]?.[0];
  const anchorTop = anchor?.getBoundingClientRect().top;
  for (const [id, row] of rows) {
    if (!order.includes(row.element)) {
      row.element.remove();
      rows.delete(id);
    }
  }
  let following = null;
  for (const element of order.reverse()) {
    const isPlaced = element.parentNode === list && (isInUse(element) || element.nextSibling === following);
    if (!isPlaced) list.insertBefore(element, following);
    following = element;
  }
  if (anchor) scrollBy(0, anchor.getBoundingClientRect().top - anchorTop);
  for (const row of rows.values()) row.refresh();
}

function offerKinds(kinds) {
  const select = form.elements.kind;
  const offered = [...select.options].map((option) => option.value);
  select.append(...kinds.filter((kind) => !offered.includes(kind)).map((kind) => new Option(kind)));
}

function showPaging({ page, pages }) {
  byId("paging").hidden = pages === 1;
  byId("paging").dataset.page = page;
  byId("page-number").textContent = `page ${whole(page)} of ${whole(pages)}`;
  byId("previous").disabled = page === 1;
  byId("next").disabled = page === pages;
}

function absence(state, found) {
  const sensor = view().get("sensor");
  if (state.catching_up) return "The monitor is still reading its topics.";
  if (sensor && !state.sensors.includes(sensor)) return `Nothing has come from the sensor ${sensor}, so nothing is known of it.`;
  if (found.all && found.read_as_names.length) return `No incident passes these filters, with ${found.read_as_names.join(" and ")} read as a name.`;
  if (found.all) return "No incident passes these filters.";
  if (!state.flows) return "No alert has come, and no window has been scored, so nothing is known.";
  const none = `No alerts on ${counted(state.flows, "flow")}.`;
  return state.unfamiliar?.length ? `${none} The traffic is unfamiliar to the model, so that proves little.` : none;
}
