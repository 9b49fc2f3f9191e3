// Bars over time, with both axes.
import { counted, make, size, whole } from "./elements.js";

const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60], ["second", 1]];

export function timelineView(timeline, figure = "flows", title = "Flows") {
  const { start, step_s: stepS, [figure]: values } = timeline;
  const amount = figure === "bytes" ? size : whole;
  const most = Math.max(...values, 1);
  const timeAt = (step) => new Date(Date.parse(start) + 1000 * stepS * step).toISOString();
  const clock = (time) => time.slice(11, stepS < 60 ? 19 : 16);
  const bars = values.map((value, step) => {
    const bar = make("i");
    bar.style.height = value ? `max(${(100 * value) / most}%, 2px)` : 0;
    const column = make("span", bar);
    column.title = `${amount(value)} from ${timeAt(step).slice(0, 10)} ${clock(timeAt(step))} UTC`;
    return column;
  });
  const steps = [...new Set([0, Math.floor(values.length / 2), values.length])];
  const ticks = steps.map((step) => {
    const tick = make("span", clock(timeAt(step)), make("br"), timeAt(step).slice(0, 10));
    tick.style.left = `${(100 * step) / values.length}%`;
    return tick;
  });
  const [unit, seconds] = UNITS.find(([, length]) => stepS >= length);
  return make(
    "figure.timeline",
    make("figcaption", `${title} in each ${stepS === seconds ? unit : counted(stepS / seconds, unit)}, by UTC`),
    make("div.scale", make("span", amount(most)), make("span", "0")),
    make("div.bars", bars),
    make("div.axis", ticks),
  );
}
