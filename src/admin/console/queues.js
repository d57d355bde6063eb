// The open failures: filters, causes, and acting on many at once.

import { amend, get, replay, request } from "./api.js";
import {
  address,
  button,
  card,
  counted,
  failureLink,
  form,
  h,
  input,
  link,
  redrawn,
  row,
  select,
  soft,
  table,
  text,
  time,
} from "./dom.js";

const PAGE = "50";

/** @param {Visit} visit */
export async function queues({ user, query, every }) {
  const { after, ...asked } = Object.fromEntries(query);
  const { tenant, ...filter } = asked;
  /** @type {Set<string>} */
  const ticked = new Set();
  const [causes, list, scope] = [h("div"), h("div"), soft()];
  let total = 0;

  const describe = () =>
    scope.replaceChildren(
      ticked.size ? `The ${counted(ticked.size, "ticked failure")}:` : `All ${counted(total, "failure")} that fit:`,
    );
  const tick = (/** @type {Failure} */ { id }) => {
    const onchange = () => {
      if (!ticked.delete(id)) ticked.add(id);
      describe();
    };
    return (
      user.role === "admin" &&
      h("input", { type: "checkbox", ariaLabel: `Tick ${id}`, checked: ticked.has(id), onchange })
    );
  };
  const drawCauses = redrawn(causes, (/** @type {Cause[]} */ all) => [
    all.length > 0 && card("By cause", causeTable(all)),
  ]);
  const drawList = redrawn(list, (/** @type {[Page<Failure>, number]} */ [{ items, next }]) => {
    const rows = items.map((it) => [
      tick(it),
      failureLink(it.id),
      h("div", {}, text(it.record), soft(it.sync)),
      h("div", {}, h("b", { className: "text" }, it.code), text(it.message)),
      it.queue,
      it.assignee,
      time(it.since),
    ]);
    const pager = row(
      after && link("First page", "failures", asked),
      next && link("Next page", "failures", { ...asked, after: next }),
    );
    return [
      rows.length
        ? table(["", "Failure", "Record", "Cause", "Queue", "Assignee", "Since"], rows)
        : h("p", {}, "No open failures fit."),
      pager,
    ];
  });
  const refresh = async () => {
    /** @type {[Cause[], Page<Failure>]} */
    const [counts, page] = await Promise.all([
      get("causes", asked),
      get("failures", { ...Object.fromEntries(query), limit: PAGE }),
    ]);
    total = counts.reduce((sum, cause) => sum + cause.count, 0);
    drawCauses(counts);
    drawList([page, ticked.size]);
    describe();
  };

  /** @type {(verb: string, act: (selection: Choice) => Promise<void>) => Promise<void>} */
  const onChosen = async (verb, act) => {
    if (!ticked.size && !confirm(`${verb} all ${counted(total, "failure")} that fit?`)) return;
    await act(ticked.size ? { ids: [...ticked] } : { tenant, filter, all: true });
    ticked.clear();
    list.querySelectorAll("input").forEach((box) => (box.checked = false));
    await refresh();
  };
  const [known] = await Promise.all([get("causes"), every(3000, refresh)]);
  return [
    h("h1", {}, "Failures"),
    card(
      "",
      filters(known, query),
      row(link("Assigned to me", "failures", { assignee: user.name }), link("Clear filters", "failures")),
    ),
    causes,
    card(
      "Open failures",
      user.role === "admin" && h("div", {}, scope, bulkActions(user, filter.code === "CONFLICT", onChosen)),
      list,
      button("Export CSV", () => download(asked)),
    ),
  ];
}

/** @type {(known: Cause[], query: URLSearchParams) => HTMLElement} */
function filters(known, query) {
  /** @type {(label: string, key: "tenant" | "sync" | "queue" | "code") => HTMLElement} */
  const choice = (label, key) =>
    select(label, key, [...new Set(["", query.get(key) ?? "", ...known.map((cause) => cause[key])])], query.get(key));
  const typed = (/** @type {string} */ label) =>
    input(label, label.toLowerCase(), { defaultValue: query.get(label.toLowerCase()) ?? "" });
  const apply = (/** @type {Filter} */ values) => location.assign(address("failures", values));
  return form(
    "Filter",
    apply,
    typed("Search"),
    choice("Tenant", "tenant"),
    choice("Sync", "sync"),
    choice("Queue", "queue"),
    choice("Code", "code"),
    typed("Assignee"),
  );
}

/** @param {Cause[]} causes */
function causeTable(causes) {
  const rows = causes.map(({ tenant, sync, queue, code, direction, count, advice }) => [
    count.toLocaleString(),
    link(code, "failures", { tenant, sync, queue, code }),
    `${tenant}, ${sync}, ${direction}`,
    queue,
    text(advice),
  ]);
  return table(["Count", "Code", "Where", "Queue", "What to do"], rows);
}

/** @type {(user: User, areConflicts: boolean, onChosen: (verb: string, act: (selection: Choice) => Promise<void>) => Promise<void>) => HTMLElement} */
function bulkActions(user, areConflicts, onChosen) {
  /** @type {(verb: string, change: object | string) => Promise<void>} */
  const change = (verb, change) => onChosen(verb, (selection) => amend(selection, change));
  const give = (/** @type {string} */ label, verb = label, answer = {}) =>
    button(label, () => onChosen(verb, (selection) => replay(selection, answer)), "primary");
  const keeps = ["left", "right"].map((keep) =>
    give(`Keep the ${keep} values`, `Keep the ${keep} values in`, { keep }),
  );
  const buttons = row(
    ...(areConflicts ? keeps : [give("Replay")]),
    button("Assign to me", () => change("Take", { assign: user.name })),
    button("Complete", () => change("Close, without a retry,", "complete")),
  );
  return h(
    "div",
    {},
    buttons,
    h("details", {}, h("summary", {}, "More actions"), ...noteForms(change), editForm(change)),
  );
}

/** @param {(verb: string, change: object) => Promise<void>} change */
export const noteForms = (change) => [
  form(
    "Assign",
    ({ name }) => change("Assign", { assign: name ?? null }),
    input("Assign to (empty for nobody)", "name"),
  ),
  form("Move", ({ queue }) => change("Move", { move: queue }), input("Move to queue", "queue", { required: true })),
  form(
    "Add comment",
    ({ comment }) => change("Comment on", { comment }),
    input("Comment", "comment", { required: true }),
  ),
];

/** @type {(change: (verb: string, change: object) => Promise<void>, fields?: string[]) => HTMLElement} */
export function editForm(change, fields) {
  const name = fields ? select("Field", "field", fields) : input("Field", "field", { required: true });
  const entry = form(
    "Save value",
    ({ field, value = "" }) => change("Edit", { edit: [[field, value]] }),
    name,
    input("Value to send", "value"),
  );
  return h(
    "div",
    {},
    entry,
    soft("The next replay sends this value. It does not change the source, so the two sides will differ."),
  );
}

/** @param {Filter} filter */
async function download(filter) {
  const href = URL.createObjectURL(await (await request("failures.csv", filter)).blob());
  h("a", { href, download: "failures.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
