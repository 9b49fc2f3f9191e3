// An incident's flows: their timeline, who talked to whom, and the first of them.
import { READING, abilities, ask, causeOf } from "./api.js";
import { button, counted, fill, make, table, whole } from "./elements.js";
import { endLink, hostLink } from "./hosts.js";
import { timelineView } from "./timeline.js";

export class FlowsPanel {
  #path;
  #wanted = null;
  #loaded = null;
  #isLoading = false;
  #hasOpened = false;
  #parts = { status: make("div"), timeline: make("div"), pairs: make("div"), flows: make("div"), records: make("div") };

  constructor(path) {
    this.#path = path;
    this.element = make("details.flows", make("summary", "Flows and timeline"), Object.values(this.#parts));
    this.element.addEventListener("toggle", () => this.#load());
  }

  // Without a history they take a reading of the flows topic, so they wait until someone asks.
  follow(updates) {
    if (abilities.has_history && !this.#hasOpened) {
      this.element.open = true;
      this.#hasOpened = true;
    }
    this.#wanted = JSON.stringify(updates);
    this.#load();
  }

  async #load() {
    if (!this.element.open || this.#isLoading || this.#loaded === this.#wanted) return;
    const { status } = this.#parts;
    this.#isLoading = true;
    this.#loaded = this.#wanted;
    status.replaceChildren(make("p.quiet", "Reading its flows"));
    try {
      this.#show(await ask(`${this.#path}/flows`, READING));
    } catch (error) {
      const again = button("Try again", () => {
        this.#loaded = null;
        this.#load();
      });
      status.replaceChildren(make("p.high", `They could not be read: ${causeOf(error)}`), again);
    }
    this.#isLoading = false;
  }

  #show({ found, flows, timeline, pairs, all_pairs: allPairs, caution, name_records: records }) {
    const parts = this.#parts;
    parts.status.replaceChildren(make("p.medium", caution));
    fill(parts.timeline, timeline, () => [found && timelineView(timeline)]);
    const pairRows = pairs.map((pair) => [hostLink(pair.src_ip), hostLink(pair.dst_ip), pair.name && hostLink(pair.name), whole(pair.flows)]);
    const some = pairs.length < allPairs ? `the first ${whole(pairs.length)} of ` : "";
    fill(parts.pairs, pairs, () => (found ? [make("h3", `Who talked to whom: ${some}${counted(allPairs, "pair")}`), table(["from", "to", "name", "flows"], pairRows, { words: 3 })] : []));
    const listed = flows.length < found ? `; ${flows.length} are listed, those of its leading host first` : "";
    fill(parts.flows, [found, flows], () => (found ? [make("h3", `${counted(found, "flow")}${listed}`), flowTable(flows)] : []));
    fill(parts.records, records, () => (records ? nameRecordsView(records) : []));
  }
}

function nameRecordsView({ found, flows: records, timeline }) {
  const rows = records.map((each) => [timeCell(each), hostLink(each.src_ip), endLink(each.dst_ip, each.dst_port), make("span.long", hostLink(each.name))]);
  return [
    make("h3", `Lookups and requests: ${records.length < found ? `the first ${records.length} of ` : ""}${whole(found)}`),
    timelineView(timeline, "flows", "Records"),
    table(["time, UTC", "from", "to", "name"], rows, { words: 4 }),
  ];
}

const timeCell = ({ time }) => [make("span.whole", time.slice(0, 10)), " ", time.slice(11, 19)];

export function flowTable(flows) {
  const amount = (bytes) => (bytes == null ? "-" : whole(bytes));
  const rows = flows.map((flow) => [
    timeCell(flow),
    endLink(flow.src_ip, flow.src_port),
    [endLink(flow.dst_ip, flow.dst_port), flow.name && make("div.long", hostLink(flow.name))],
    flow.outcome,
    `${amount(flow.bytes_out)}\u00a0/ ${amount(flow.bytes_in)}`,
    make("span.long", flow.uid ?? `row\u00a0${flow.row}`),
  ]);
  const listing = table(["time, UTC", "from", "to", "outcome", "bytes out / in", "id"], rows, { words: 4 });
  listing.classList.add("flow-list");
  return listing;
}
