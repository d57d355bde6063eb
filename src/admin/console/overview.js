// How each tenant is doing, and the faults that belong to no record.

import { get } from "./api.js";
import { card, h, link, redrawn, soft, table, tag, text, time } from "./dom.js";

/** @param {Visit} visit */
export async function overview({ every }) {
  const tenants = h("div");
  const draw = redrawn(tenants, (/** @type {[Status, { tenant: string, samples: Sample[] }[]]} */ [status, trends]) => [
    ...status.profile_errors.map((it) => card(`${it.tenant}: an edit of its profile is not in use`, text(it.error))),
    ...status.tenants.map((tenant) =>
      tenantCard(tenant, trends.find((trend) => trend.tenant === tenant.name)?.samples ?? []),
    ),
  ]);
  await every(3000, async () => draw(await Promise.all([get("status"), get("trends")])));
  return [h("h1", {}, "Overview"), tenants];
}

/** @type {(tenant: Tenant, samples: Sample[]) => HTMLElement} */
function tenantCard({ name, worker, systems, syncs }, samples) {
  const state = (/** @type {Health} */ it) => h("div", {}, tag(it.state), it.reason && text(it.reason));
  const syncRows = syncs.map((it) => [
    it.name,
    state(it),
    `${it.lag_seconds} s`,
    ...[it.pending, it.retrying, it.written].map((count) => count.toLocaleString()),
    it.failed ? link(it.failed.toLocaleString(), "failures", { tenant: name, sync: it.name }) : "0",
  ]);
  const systemRows = systems.map(({ allowance, ...it }) => [
    it.name,
    state(it),
    it.calls.toLocaleString(),
    allowance
      ? h(
          "div",
          {},
          h("meter", { max: allowance.limit, value: allowance.used, ariaLabel: "Used" }),
          ` ${allowance.used.toLocaleString()} of ${allowance.limit.toLocaleString()} used`,
        )
      : "not reported",
  ]);
  const times = samples.map((sample) => Date.parse(sample.at));
  const rates = samples.map((it, n) =>
    n ? (1000 * (it.written - samples[n - 1].written)) / (times[n] - times[n - 1]) : 0,
  );
  return card(
    name,
    worker && soft(`On the worker ${worker}`),
    table(["Sync", "State", "Lag", "Backlog", "Retrying", "Written", "Failures"], syncRows),
    h(
      "div",
      { className: "grid" },
      chart("Records written a second", "", times, rates),
      chart(
        "Open failures",
        "failed",
        times,
        samples.map((it) => it.failed),
      ),
    ),
    h("br"),
    table(["System", "State", "Calls", "Daily API allowance"], systemRows),
  );
}

/** @type {(title: string, kind: string, times: number[], values: number[]) => HTMLElement} */
function chart(title, kind, times, values) {
  if (values.length < 2) return h("figure", {}, h("figcaption", {}, `${title}: no samples yet`));
  /** @type {(name: string, attributes: Filter) => SVGElement} */
  const shape = (name, attributes) => {
    const element = document.createElementNS("http://www.w3.org/2000/svg", name);
    Object.entries(attributes).forEach(([key, value]) => element.setAttribute(key, value));
    return element;
  };
  const [peak, span] = [Math.max(...values), times[times.length - 1] - times[0]];
  const points = values
    .map((value, n) => `${(100 * (times[n] - times[0])) / span},${99 - (95 * value) / (peak || 1)}`)
    .join(" ");
  const figure = (/** @type {number} */ value) => value.toLocaleString([], { maximumFractionDigits: 1 });
  const caption = `${title}: ${figure(values[values.length - 1])} now, ${figure(peak)} at most`;
  const plot = shape("svg", {
    class: kind,
    viewBox: "0 0 100 100",
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": caption,
  });
  plot.append(shape("polygon", { points: `0,100 ${points} 100,100` }), shape("polyline", { points }));
  return h("figure", {}, h("figcaption", {}, caption), plot, soft("since ", time(new Date(times[0]).toISOString())));
}

export async function faults() {
  /** @type {Fault[]} */
  const logged = await get("faults");
  const rows = logged.map((it) => [
    time(it.last),
    it.tenant,
    it.about,
    it.count.toLocaleString(),
    it.code,
    text(it.message),
  ]);
  const list = rows.length
    ? table(["Last", "Tenant", "What failed", "Times", "Code", "Message"], rows)
    : h("p", {}, "No faults are logged.");
  return [
    h("h1", {}, "Faults"),
    card("", soft("Failed polls, logins and webhooks. They belong to no record, so there is nothing to replay."), list),
  ];
}
