import { counted, notice } from "./dom.js";

export class SignedOut extends Error {}

/** @type {(path: string, query?: Filter, body?: object) => Promise<Response>} */
export async function request(path, query = {}, body) {
  const headers = { authorization: `Bearer ${sessionStorage.getItem("token")}`, "content-type": "application/json" };
  const sent = fetch(`api/${path}?${new URLSearchParams(query)}`, {
    method: body ? "POST" : "GET",
    headers,
    body: JSON.stringify(body),
  });
  const response = await sent.catch(() => Promise.reject(new Error("Tandem cannot be reached. Is it running?")));
  if (response.status === 401) throw new SignedOut("That token is not valid.");
  if (response.ok) return response;
  const isOurs = response.headers.get("content-type") === "application/json";
  throw new Error(isOurs ? (await response.json()).error : `The server answered ${response.status}.`);
}

/** @type {(path: string, query?: Filter) => Promise<any>} */
export const get = async (path, query) => (await request(path, query)).json();

/** @type {(selection: Choice, change: object | string) => Promise<void>} */
export const amend = async (selection, change) =>
  tell("Changed", await (await request("amend", {}, { selection, change })).json());

/** @type {(selection: Choice, answer?: object) => Promise<void>} */
export const replay = async (selection, answer) =>
  tell("Queued", await (await request("replay", {}, { selection, ...answer })).json());

/** @type {(verb: string, outcome: Outcome) => void} */
function tell(verb, outcome) {
  const pending = outcome.replay_pending ?? outcome.already_pending;
  const sentences = [
    `${verb} ${counted(outcome.changed ?? outcome.queued ?? 0, "failure")}.`,
    pending && `Left ${pending} with a replay pending.`,
    outcome.decisions_skipped &&
      `Skipped ${counted(outcome.decisions_skipped, "decision")}: open each, or filter by its code.`,
  ];
  notice(sentences.filter(Boolean).join(" "));
}
