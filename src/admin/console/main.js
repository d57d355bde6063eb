// Signing in, and which page is shown.

import { get, SignedOut } from "./api.js";
import { address, button, card, fill, form, h, input, notice, soft } from "./dom.js";
import { failure } from "./failure.js";
import { faults, overview } from "./overview.js";
import { queues } from "./queues.js";
import { conflicts, explain } from "./records.js";

/** @type {Record<string, [string, (visit: Visit) => Promise<Child[]>]>} */
const PAGES = {
  overview: ["Overview", overview],
  failures: ["Failures", (visit) => (visit.id ? failure(visit) : queues(visit))],
  conflicts: ["Conflicts", conflicts],
  faults: ["Faults", faults],
  explain: ["Explain", explain],
};

const header = /** @type {HTMLElement} */ (document.querySelector("header"));
const main = /** @type {HTMLElement} */ (document.querySelector("main"));
let visits = 0;

/** @param {string | null} token */
async function signInWith(token) {
  if (token) sessionStorage.setItem("token", token.trim());
  else sessionStorage.removeItem("token");
  await show();
}

/** @param {string} [problem] */
function askForToken(problem) {
  sessionStorage.removeItem("token");
  fill(header, h("strong", {}, "Tandem"));
  const field = input("Token", "token", { type: "password", required: true, pattern: "\\s*\\w+\\s*" });
  const entry = form("Sign in", ({ token }) => signInWith(token), field);
  const complaint = problem && h("p", { className: "error", role: "alert" }, problem);
  fill(main, h("h1", {}, "Sign in"), card("", complaint, entry, soft("Tokens are issued with “tandem users add”.")));
}

/** @type {(user: User, current: string) => void} */
function drawHeader(user, current) {
  const pages = Object.entries(PAGES).filter(([name]) => name !== "explain" || user.role === "admin");
  const links = pages.map(([name, [title]]) =>
    h("a", { href: address(name), ariaCurrent: name === current ? "page" : null }, title),
  );
  const who = h("span", { className: "soft" }, `${user.name}, ${user.role}`);
  fill(
    header,
    h("strong", {}, "Tandem"),
    h("nav", {}, ...links),
    who,
    button("Sign out", () => signInWith(null)),
  );
}

async function show() {
  const visit = ++visits;
  if (location.hash.startsWith("#token=")) {
    const token = location.hash.slice("#token=".length);
    history.replaceState(null, "", address("overview"));
    return signInWith(token);
  }
  if (!sessionStorage.getItem("token")) return askForToken();
  const [path, query] = location.hash.slice(2).split("?");
  const [wanted, id = ""] = path.split("/");
  const name = Object.hasOwn(PAGES, wanted) ? wanted : "overview";

  /** @type {Visit["every"]} */
  const every = async (millis, work) => {
    const again = async () => {
      if (visit !== visits) return;
      if (!document.hidden) await work().catch((error) => (error instanceof SignedOut ? show() : notice(error)));
      setTimeout(again, millis);
    };
    await work();
    setTimeout(again, millis);
  };
  try {
    const user = await get("me");
    drawHeader(user, name);
    const page = await PAGES[name][1]({ user, id, query: new URLSearchParams(query), every });
    if (visit === visits) fill(main, ...page).focus({ preventScroll: true });
    document.title = `${main.querySelector("h1")?.firstChild?.textContent} · Tandem`;
  } catch (error) {
    if (error instanceof SignedOut) return askForToken(error.message);
    const problem = h(
      "p",
      { className: "error", role: "alert" },
      error instanceof Error ? error.message : String(error),
    );
    if (visit === visits) fill(main, card("This page cannot be shown", problem));
  }
}

addEventListener("hashchange", () => {
  notice("");
  show();
});
await show();
