// One failure: what went wrong, both sides' values, what can be done, and its history.

import { amend, get, replay } from "./api.js";
import { button, card, fill, form, h, input, link, redrawn, row, soft, table, tag, text, time } from "./dom.js";
import { editForm, noteForms } from "./queues.js";
import { candidateTable, values } from "./records.js";

/** @type {Filter} */
const APPROVALS = {
  DELETED: "Approve the delete",
  MERGED: "Approve the merge",
  MASS_CHANGE: "Approve the change",
  OUTCOME_UNKNOWN: "Create it",
  COUNTERPART_DELETED: "Create a new counterpart",
};

/** @param {Visit} visit */
export async function failure({ user, id, every }) {
  const path = `failures/${id}`;
  const [summary, both, editor, history] = [
    h("div"),
    card("Values now", soft("Reading both systems…")),
    h("div"),
    h("div"),
  ];
  const selection = { ids: [decodeURIComponent(id)] };
  const canAct = (/** @type {Detail} */ it) => user.role === "admin" && it.state === "open";
  /** @type {(verb: string, change: object | string) => Promise<void>} */
  const change = (_, change) => amend(selection, change).then(refresh);
  const answer = (/** @type {object} */ given) => replay(selection, given).then(refresh);
  const desk = h(
    "div",
    { className: "grid" },
    card("Edit a value for the replay", editor),
    card("Hand over or comment", ...noteForms(change)),
  );

  const draw = redrawn(summary, (/** @type {Detail} */ it) => {
    fill(history, card("History", historyTable(it.history)));
    desk.style.display = canAct(it) ? "" : "none";
    return [
      h("h1", {}, it.id, " ", tag(it.state)),
      card(it.code, ...facts(it), canAct(it) && actions(it, user, answer, change)),
    ];
  });

  // Reading the systems spends their allowance, so it is done again only after an attempt.
  let valuesAsOf = "";
  const readValues = async (/** @type {Detail} */ it) => {
    /** @type {Explanation} */
    const told = await get(`${path}/values`);
    const words = it.message.split(/[\s,;:`]+/).concat(it.fields);
    const isOffending = (/** @type {FieldView} */ { names }) =>
      it.state !== "closed" && [names.left, names.right].some((name) => name && words.includes(name));
    const isChoice = canAct(it) && it.candidates.length > 0 && !told.unreadable;
    fill(
      both,
      h("h2", {}, "Values now"),
      ...(isChoice ? [await candidateTable(it, told)] : values(told, user, isOffending)),
    );
    const fields = told.pairs[0]?.fields
      .filter((it) => !it.references)
      .toSorted((a, b) => Number(isOffending(b)) - Number(isOffending(a)))
      .map((it) => it.field);
    if (!editor.firstChild) fill(editor, editForm(change, fields?.length ? fields : undefined));
  };
  async function refresh() {
    /** @type {Detail} */
    const it = await get(path);
    draw(it);
    if (valuesAsOf === `${it.state} ${it.attempts}`) return;
    valuesAsOf = `${it.state} ${it.attempts}`;
    readValues(it).catch((error) => fill(both, soft(`The values cannot be read: ${error.message}`)));
  }
  await every(1000, refresh);
  return [summary, both, user.role === "admin" && desk, history];
}

/** @param {Detail} it */
function facts(it) {
  const edits = Object.entries(it.edits).map(([field, value]) => `${field} = “${value}”`);
  const all = {
    Record: it.record,
    Sync: `${it.tenant}, ${it.sync}, ${it.direction}`,
    Target: [it.operation, it.object].filter(Boolean).join(" "),
    "HTTP status": it.http_status,
    Attempts: it.attempts,
    Queue: it.queue,
    Assignee: it.assignee ?? "nobody",
    "Edited values": edits.join(", "),
  };
  const items = Object.entries(all).map(([name, fact]) =>
    fact ? h("div", {}, h("dt", {}, name), h("dd", {}, String(fact))) : null,
  );
  const next = it.not_replayable
    ? soft(`It cannot be replayed: ${it.not_replayable}.`)
    : h("p", {}, h("b", {}, "What to do: "), it.advice);
  return [text(it.message), next, h("dl", {}, ...items)];
}

/** @type {(it: Detail, user: User, answer: (given: object) => Promise<void>, change: (verb: string, change: object | string) => Promise<void>) => HTMLElement} */
function actions(it, user, answer, change) {
  const give = (/** @type {string} */ label, given = {}) => button(label, () => answer(given), "primary");
  /** @type {Child[]} */
  let answers = [give(APPROVALS[it.code] ?? "Replay")];
  if (it.code === "CONFLICT") {
    answers = [give("Keep the left values", { keep: "left" }), give("Keep the right values", { keep: "right" })];
  } else if (it.code === "AMBIGUOUS_MATCH") {
    const candidate = (/** @type {string} */ id) =>
      h(
        "span",
        {},
        give(`Link to ${id}`, { link: id }),
        " ",
        link("view", "explain", { tenant: it.tenant, sync: it.sync, id }),
      );
    const other = form(
      "Link",
      ({ id }) => answer({ link: id }),
      input("Another record's id", "id", { required: true }),
    );
    answers = [...it.candidates.map(candidate), give("Create a new record", { create: true }), other];
  }
  const bar = row(
    ...(it.not_replayable ? [] : answers),
    button("Complete without a retry", () => change("", "complete")),
    Object.keys(it.edits).length > 0 && button("Drop the edited values", () => change("", { edit: [] })),
  );
  bar.querySelectorAll("button").forEach((each) => (each.disabled = it.replay_pending));
  bar.append(button("Assign to me", () => change("", { assign: user.name })));
  if (it.replay_pending) bar.append(tag("a replay is in flight", "pending"));
  return bar;
}

/** @param {Entry[]} entries */
function historyTable(entries) {
  const attempts = (/** @type {Entry} */ entry) => entry.attempts.map((it) => soft(time(it.at), ` ${it.message}`));
  const rows = entries
    .toReversed()
    .map((it) => [time(it.at), it.user ?? "Tandem", tag(it.status), h("div", {}, text(it.message), ...attempts(it))]);
  return table(["When", "Who", "Status", "What"], rows);
}
