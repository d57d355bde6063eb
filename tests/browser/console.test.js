// The console in Chromium, against the real binary. Each page is also saved in screenshots/.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after, before, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";

const here = fileURLToPath(new URL(".", import.meta.url));
const built = join(process.env.CARGO_TARGET_DIR ?? join(here, "../../target"), "debug");
const home = mkdtempSync(join(tmpdir(), "tandem-browser-"));
const places = ["--profiles", home, "--state", join(home, "state")];
const errors = [];
let stage, run, browser, base, admin, viewer;

function tandem(...words) {
  try {
    return execFileSync(join(built, "tandem"), [...words, ...places], { encoding: "utf8", stdio: "pipe" }).trim();
  } catch (error) {
    if (error.status === 1 && error.stdout) return error.stdout;
    throw error;
  }
}

async function failures(code, count = 1) {
  for (let tries = 0; tries < 300; tries++, await setTimeout(100)) {
    const found = JSON.parse(tandem("failures", "list", "--json", "--code", code));
    if (found.length >= count) return found;
  }
  assert.fail(`no ${code}`);
}

async function open(token, path, width = 1200) {
  const page = await browser.newPage({ viewport: { width, height: 760 } });
  page.setDefaultTimeout(15_000);
  page.on("pageerror", (error) => errors.push(error.message));
  await page.goto(`${base}/#token=${token}`);
  await page.getByRole("heading", { name: "Overview" }).waitFor();
  await page.goto(`${base}/#/${path}`);
  return page;
}

const shoot = (page, name) => page.screenshot({ path: join(here, "screenshots", `${name}.png`), fullPage: true });
const press = (page, name) => page.getByRole("button", { name, exact: true }).click();
const closes = (page) => page.locator("h1 .closed").waitFor();
const REFUSED = "FIELD_CUSTOM_VALIDATION_EXCEPTION";

before(async () => {
  stage = spawn(join(built, "examples/browser_stage"), { stdio: ["pipe", "pipe", "inherit"] });
  writeFileSync(join(home, "acme.toml"), JSON.parse((await once(createInterface(stage.stdout), "line"))[0]));
  [admin, viewer] = [tandem("users", "add", "ada", "--role", "admin"), tandem("users", "add", "vic")];
  run = spawn(join(built, "tandem"), ["run", ...places], { stdio: "ignore" });
  await failures(REFUSED, 3);
  await failures("CONFLICT");
  base = `http://${JSON.parse(readFileSync(join(home, "state/run.json"), "utf8")).address}`;
  const executablePath =
    process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  browser = await chromium.launch({ executablePath });
});

after(async () => {
  await browser?.close();
  if (run?.kill()) await once(run, "exit");
  stage?.kill("SIGKILL");
  rmSync(home, { recursive: true });
  assert.deepEqual(errors, []);
});

test("a stranger sees only the sign-in form, which works by keyboard", async () => {
  const page = await browser.newPage();
  await page.goto(`${base}/#/failures/acme-1`);
  await page.getByLabel("Token").fill("wrong");
  await page.keyboard.press("Enter");
  await page.getByText("That token is not valid.").waitFor();
  assert.doesNotMatch(await page.locator("body").innerText(), /acme/);
  await shoot(page, "sign-in");
  await page.getByLabel("Token").fill(viewer);
  await page.keyboard.press("Enter");
  await page.getByRole("heading", { name: "acme-1" }).waitFor();
});

test("a viewer reads a failure, with its markup as text, and is offered no action", async () => {
  const page = await open(viewer, `failures/${(await failures(REFUSED))[0].id}`);
  assert.match(await page.getByRole("row", { name: "at fault" }).innerText(), /^Title[^]*<img src=x/);
  assert.equal(await page.locator("main img, main button").count(), 0);
  await page.getByRole("link", { name: "Failures" }).click();
  await page.getByRole("heading", { name: "By cause" }).waitFor();
  assert.deepEqual(await page.locator("main button").allInnerTexts(), ["Filter", "Export CSV"]);
});

test("an admin filters, takes, and exports failures", async () => {
  const page = await open(admin, "failures");
  await page.getByLabel("Search").fill("cannot be");
  await page.keyboard.press("Enter");
  await page.getByText("All 3 failures that fit").waitFor();
  await page.getByRole("checkbox").first().press("Space");
  await press(page, "Assign to me");
  await page.getByRole("cell", { name: "ada", exact: true }).waitFor();
  await shoot(page, "queues");
  const [download] = await Promise.all([page.waitForEvent("download"), press(page, "Export CSV")]);
  assert.equal(
    readFileSync(await download.path(), "utf8")
      .trim()
      .split("\r\n").length,
    4,
  );
});

test("a replay disables its button, and its outcome appears without a reload", async () => {
  const page = await open(admin, `failures/${(await failures(REFUSED))[0].id}`);
  await page.getByLabel("Value to send").fill("Manager");
  await press(page, "Save value");
  await page.getByText("Title = “Manager”").waitFor();
  await shoot(page, "failure");
  // With the sandboxes frozen, the replay stays in flight.
  stage.kill("SIGSTOP");
  await press(page, "Replay");
  await page
    .getByRole("button", { name: "Replay", disabled: true })
    .waitFor()
    .finally(() => stage.kill("SIGCONT"));
  await closes(page);
  await page.getByText("It cannot be replayed: it is closed.").waitFor();
  assert.equal(await page.locator("main button:visible").count(), 0);
});

test("an admin picks a value, picks a match, and approves a delete", async () => {
  const page = await open(admin, "failures?code=CONFLICT");
  await page.getByRole("button", { name: "Keep the right values" }).waitFor();
  await page.goto(`${base}/#/failures/${(await failures("CONFLICT"))[0].id}`);
  await page.getByText("at fault").waitFor();
  await shoot(page, "decision");
  await press(page, "Keep the left values");
  await closes(page);

  const match = (await failures("AMBIGUOUS_MATCH")).find((it) => it.candidates.length === 2);
  await page.goto(`${base}/#/failures/${match.id}`);
  await page.getByRole("columnheader", { name: match.candidates[1] }).waitFor();
  assert.equal(await page.getByRole("cell", { name: "twin@example.com" }).count(), 3);
  await shoot(page, "match");
  await press(page, `Link to ${match.candidates[1]}`);
  await closes(page);

  stage.stdin.write("\n");
  await page.goto(`${base}/#/failures/${(await failures("DELETED"))[0].id}`);
  await press(page, "Approve the delete");
  await closes(page);

  await page.getByRole("link", { name: "Conflicts" }).click();
  await page.getByRole("cell", { name: "<img src=x" }).waitFor();
  await shoot(page, "conflicts");
  await page.locator("td a").click();
  await page.getByRole("heading", { name: "What happens next" }).waitFor();
  await shoot(page, "explain");
});

test("a bulk action on everything that fits asks first", async () => {
  const page = await open(admin, `failures?code=${REFUSED}`);
  page.once("dialog", (dialog) => dialog.dismiss());
  await press(page, "Complete");
  assert.equal((await failures(REFUSED)).length, 2);
  page.once("dialog", (dialog) => dialog.accept());
  await press(page, "Complete");
  await page.getByText("No open failures fit.").waitFor();
});

test("every page fits a narrow screen", async () => {
  const page = await open(admin, "overview");
  await page.getByRole("img", { name: "Open failures" }).waitFor();
  await shoot(page, "overview");
  await page.setViewportSize({ width: 360, height: 700 });
  const pages = {
    faults: "Faults",
    overview: "Overview",
    failures: "Failures",
    "failures/acme-1": "acme-1",
    conflicts: "Conflicts",
    explain: "Explain",
  };
  for (const [path, name] of Object.entries(pages)) {
    await page.goto(`${base}/#/${path}`);
    await page.getByRole("heading", { name, level: 1 }).waitFor();
    assert.equal(await page.evaluate("document.documentElement.scrollWidth"), 360, path);
    await shoot(page, `narrow-${name.toLowerCase()}`);
  }
});
