// An incident's flows and their timeline. They are read from the flows topic, so only when someone asks.
import { ask, causeOf } from "./api.js";
import { counted, make, period, table, whole } from "./elements.js";

const READING_S = 300;

export function flowsPanel(path) {
  const content = make("div");
  const panel = make("details.flows", make("summary", "Flows and timeline"), content);

  async function load() {
    content.replaceChildren(make("p.quiet", "Reading the flows topic"));
    try {
      content.replaceChildren(...flowsView(await ask(`${path}/flows`, { seconds: READING_S })));
    } catch (error) {
      const again = make("button", "Try again");
      again.addEventListener("click", load);
      content.replaceChildren(make("p.high", `They could not be read: ${causeOf(error)}`), again);
    }
  }
  panel.addEventListener("toggle", () => panel.open && load());
  return panel;
}

function flowsView({ found, flows, timeline }) {
  if (!found) return [make("p.quiet", "They are not on the flows topic. It may have expired them, or the monitor may lack --flows-topic.")];
  const most = Math.max(...timeline.flows);
  const bars = timeline.flows.map((count) => Object.assign(make("i"), { style: `height: ${(100 * count) / most}%`, title: counted(count, "flow") }));
  const end = (host, port) => (port == null ? host : host?.includes(":") ? `[${host}]:${port}` : `${host ?? ""}:${port}`) ?? "-";
  const size = (bytes) => (bytes == null ? "-" : whole(bytes));
  const rows = flows.map((flow) => [
    flow.time.slice(5, 19).replace("-", "\u2011").replace("T", " "),
    end(flow.src_ip, flow.src_port),
    end(flow.dst_ip, flow.dst_port),
    flow.outcome,
    `${size(flow.bytes_out)}\u00a0/\u00a0${size(flow.bytes_in)}`,
    flow.uid ?? `row\u00a0${flow.row}`,
  ]);
  const listed = flows.length < found ? `; ${flows.length} are listed, those of its leading host first` : "";
  return [
    make("div.spark.timeline", bars),
    make("p.quiet", `${counted(found, "flow")}, ${period(timeline.start, timeline.end)}${listed}.`),
    table(["time, UTC", "from", "to", "outcome", "bytes out / in", "id"], rows),
  ];
}
