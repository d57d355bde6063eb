// Records on both sides: their values, their conflicts, and `explain`.

import { get } from "./api.js";
import { address, card, failureLink, form, h, input, link, select, soft, table, tag, text, time } from "./dom.js";

const CANDIDATES_SHOWN = 5;

/** @type {(told: Explanation, user: User, isOffending?: (field: FieldView) => boolean) => Child[]} */
export function values(told, user, isOffending = () => false) {
  const value = (/** @type {FieldView} */ { references: sync }, /** @type {unknown} */ id) =>
    sync && user.role === "admin" && typeof id === "string"
      ? link(id, "explain", { tenant: told.tenant, sync, id })
      : text(id);
  const tables = told.pairs.map(({ ids, states, fields }) => {
    const side = (/** @type {"left" | "right"} */ it) =>
      `${told.systems[it]} (${it}): ${ids[it] ? [ids[it], states[it]].filter(Boolean).join(", ") : "no record"}`;
    const rows = fields.map((it) => [
      h("span", {}, it.field, " ", isOffending(it) && tag("at fault", "offending")),
      value(it, it.left),
      value(it, it.right),
      it.note,
    ]);
    return table(["Field", side("left"), side("right"), "Note"], rows);
  });
  return [told.unreadable && soft(`The present values cannot be read: ${told.unreadable}`), ...tables];
}

/** The record and its first few candidates, side by side.
 * @type {(it: Failure, own: Explanation) => Promise<HTMLElement>} */
export async function candidateTable({ tenant, sync, direction, record, candidates }, own) {
  const [near, far] = /** @type {("left" | "right")[]} */ (
    direction === "to_right" ? ["left", "right"] : ["right", "left"]
  );
  const ids = candidates.slice(0, CANDIDATES_SHOWN);
  /** @type {Explanation[]} */
  const others = await Promise.all(ids.map((id) => get("explain", { tenant, sync, id })));
  const rows = (own.pairs[0]?.fields ?? []).map((field, place) => [
    field.field,
    text(field[near]),
    ...others.map((told, index) => text(told.pairs.find((pair) => pair.ids[far] === ids[index])?.fields[place]?.[far])),
  ]);
  return table(["Field", `${own.systems[near]}: ${record}`, ...ids.map((id) => `${own.systems[far]}: ${id}`)], rows);
}

/** @type {(all: Conflict[], user: User) => HTMLElement} */
function conflictTable(all, user) {
  const rows = all.map(({ tenant, sync, record, ...it }) => [
    time(it.at),
    `${tenant}, ${sync}`,
    user.role === "admin" ? link(record, "explain", { tenant, sync, id: record }) : record,
    it.field,
    text(it.kept),
    text(it.lost),
    it.winner,
  ]);
  return table(["When", "Sync", "Record", "Field", "Kept", "Lost", "Winner"], rows);
}

/** @param {Visit} visit */
export async function conflicts({ user, query }) {
  /** @type {Page<Conflict>} */
  const { items, next } = await get("conflicts", Object.fromEntries(query));
  const list = items.length ? conflictTable(items, user) : h("p", {}, "No conflicts.");
  const about = soft(
    "Edits that lost to another. Those that wait for a choice are ",
    link("failures", "failures", { code: "CONFLICT" }),
    ".",
  );
  return [h("h1", {}, "Conflicts"), card("", about, list, next && link("Older", "conflicts", { after: next }))];
}

/** @param {Visit} visit */
export async function explain({ user, query }) {
  /** @type {{ tenants: Tenant[] }} */
  const { tenants } = await get("status");
  const syncs = new Set(tenants.flatMap((tenant) => tenant.syncs.map((sync) => sync.name)));
  const question = form(
    "Explain",
    (asked) => location.assign(address("explain", asked)),
    select(
      "Tenant",
      "tenant",
      tenants.map((tenant) => tenant.name),
      query.get("tenant"),
    ),
    select("Sync", "sync", [...syncs], query.get("sync")),
    input("The record's id, on either side", "id", { required: true, defaultValue: query.get("id") ?? "" }),
  );
  const answer = (/** @type {Explanation} */ told) => [
    card("Values now", ...values(told, user)),
    card("What happens next", ...(told.next.length ? told.next : ["Nothing is waiting to be sent."]).map(text)),
    told.failures.length > 0 &&
      card(
        "Failures",
        table(
          ["Failure", "Code", "Message"],
          told.failures.map((it) => [failureLink(it.id), it.code, text(it.message)]),
        ),
      ),
    told.conflicts.length > 0 && card("Conflicts", conflictTable(told.conflicts, user)),
  ];
  const refusal = (/** @type {Error} */ error) => [
    card("", h("p", { className: "error", role: "alert" }, error.message)),
  ];
  const cards = query.has("id") ? await get("explain", Object.fromEntries(query)).then(answer, refusal) : [];
  return [h("h1", {}, "Explain a record"), card("", question), ...cards];
}
