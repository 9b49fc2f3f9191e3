// The view of one host, network or name: what it did, who talks to it, and its incidents.
import { addressOf, changeView, linkTo, view } from "./address.js";
import { READING, Refusal, ask, causeOf } from "./api.js";
import { button, byId, counted, fill, link, make, minute, size, table, tile, whole } from "./elements.js";
import { flowTable } from "./flows.js";
import { commas, hostLink } from "./hosts.js";
import { headline } from "./incident.js";
import { timelineView } from "./timeline.js";

const FIRST_ROWS = 100;
let loads = 0;

byId("peer-order").addEventListener("change", (event) => {
  changeView({ order: event.target.value }, { isNewStep: false });
  load();
});
byId("host-again").addEventListener("click", () => load());

export function openHost() {
  byId("host-name").textContent = view().get("of");
  byId("peer-order").value = view().get("order") ?? "flows";
  byId("host-details").hidden = true;
  byId("host-flows").hidden = true;
  byId("host-aliases").replaceChildren();
  fill(byId("host-incidents"), null, () => [make("p.quiet", "Looking")]);
  load();
}

// They change while the view is open, so they are asked for every second.
export async function showHostIncidents(state) {
  const host = view().get("of");
  let found;
  try {
    found = await ask(`incidents?${new URLSearchParams({ host })}`);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    return fill(byId("host-incidents"), "refused", () => [make("p.quiet", "Not known.")]);
  }
  if (host !== view().get("of")) return;
  const none = state.catching_up ? "The monitor is still reading its topics." : "It has a part in no incident.";
  fill(byId("host-incidents"), [found.incidents, found.found, none], () => [
    found.incidents.map((each) => make("div.brief", headline(each, link(each.incident.title, linkTo(each.incident.incident_id))))),
    !found.found && make("p.quiet", none),
    found.pages > 1 && link(`All ${whole(found.found)}`, addressOf({ host })),
  ]);
}

async function load(most = FIRST_ROWS) {
  const asked = ++loads;
  const status = (text, className = "quiet") => asked === loads && Object.assign(byId("host-status"), { textContent: text, className });
  status("Reading");
  let host;
  try {
    host = await ask(`host?${new URLSearchParams({ of: view().get("of"), order: byId("peer-order").value || "flows", most })}`, READING);
  } catch (error) {
    return status(`It cannot be shown: ${causeOf(error)}`, "high");
  }
  if (asked !== loads) return;
  const absence = host.first_seen ? "" : `No flow or lookup of it is in ${host.source}. Check the spelling. `;
  status(absence + (host.caution ?? ""), "medium");
  byId("host-details").hidden = !host.first_seen;
  if (host.first_seen) show(host, () => load(10 * most));
}

function show(host, showMore) {
  const others = host.addresses.filter((address) => address !== host.host);
  byId("host-aliases").replaceChildren(...[aliases("Names", host.names, host.counts.names), aliases("Addresses", others, host.counts.addresses)].filter(Boolean));
  byId("host-tiles").replaceChildren(
    tile("First seen", minute(host.first_seen), "small", "UTC"),
    tile("Last seen", minute(host.last_seen), "small", "UTC"),
    tile("Flows", whole(host.flows), "", `it began ${whole(host.flows_begun)}`),
    tile("Peers", whole(host.counts.peers), "", counted(host.counts.services, "service")),
    tile("Sent", size(host.bytes_sent), "", `and received ${size(host.bytes_received)}`),
  );
  byId("volume").hidden = !host.timeline;
  byId("volume-charts").replaceChildren(...(host.timeline ? [timelineView(host.timeline), timelineView(host.timeline, "bytes", "Bytes")] : []));
  const seen = (row) => [row.first_seen, row.last_seen].map((time) => make("span.whole", minute(time)));
  const list = (name, columns, cellsOf, words) => {
    const section = byId(`host-${name}`);
    const rows = host[name];
    const isCut = rows.length < host.counts[name];
    section.hidden = !rows.length;
    section.querySelector("h2 small").textContent = isCut ? `${whole(rows.length)} of ${whole(host.counts[name])}` : whole(rows.length);
    const listing = table([...columns, "first seen", "last seen"], rows.map((row) => [...cellsOf(row), ...seen(row)]), { words });
    section.querySelector(".list").replaceChildren(listing, isCut ? button("Show more", showMore) : "");
  };
  list("peers", ["address", "names", "services", "begun by", "flows", "sent", "received"], peerCells, 4);
  list("services", ["service", "as", "flows", "sent", "received"], (row) => [row.service, row.role, whole(row.flows), size(row.bytes_sent), size(row.bytes_received)], 2);
  list("asked_for", ["name", "times"], (row) => [make("span.long", hostLink(row.name)), whole(row.records)], 1);
  list("asked_by", ["address", "times"], (row) => [hostLink(row.address), whole(row.records)], 1);
  byId("host-csv").href = `api/host/flows.csv?${new URLSearchParams({ of: host.host })}`;
}

const andMore = (listed, count) => count > listed.length && make("span.quiet", ` and ${whole(count - listed.length)} more`);

function aliases(label, listed, count) {
  const first = listed.slice(0, FIRST_ROWS);
  return first.length && make("p", make("span.quiet", `${label} `), commas(first.map(hostLink)), andMore(first, count));
}

function peerCells(peer) {
  const flows = button(whole(peer.flows), () => showFlowsWith(peer.address));
  Object.assign(flows, { className: "plain", title: "List these flows" });
  const names = peer.names.slice(0, 2);
  const services = peer.services.slice(0, 3);
  return [
    [hostLink(peer.address), peer.is_in_finding && ["\u00a0", make("span.tag.high", "in a finding")]].flat(),
    names.length && make("span.long", commas(names.map(hostLink)), andMore(names, peer.counts.names)),
    [services.join(", "), andMore(services, peer.counts.services)],
    make("span.whole", peer.flows_begun === peer.flows ? "this host" : peer.flows_begun ? "both" : "the peer"),
    flows,
    size(peer.bytes_sent),
    size(peer.bytes_received),
  ];
}

async function showFlowsWith(peer) {
  const section = byId("host-flows");
  const query = String(new URLSearchParams({ of: view().get("of"), peer }));
  const heading = make("h2", "Flows with ", hostLink(peer));
  const showing = (...content) => section.dataset.query === query && section.replaceChildren(heading, ...content);
  section.dataset.query = query;
  section.hidden = false;
  showing(make("p.quiet", "Reading"));
  try {
    const { flows, has_more: hasMore } = await ask(`host/flows?${query}`, READING);
    const all = link(hasMore ? `These are the first ${flows.length}. All, as CSV` : "As CSV", `api/host/flows.csv?${query}`, { download: "flows.csv" });
    showing(flowTable(flows), make("p.links", all));
  } catch (error) {
    showing(make("p.high", `They could not be read: ${causeOf(error)}`));
  }
  section.scrollIntoView({ block: "nearest" });
}
