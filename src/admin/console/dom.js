// Every page is built from these. Text is only ever appended as text, so no record's value can become markup.

const NOTICE_MILLIS = 8000;
let noticeTimer = 0;

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {object} properties
 * @param {Child[]} children
 */
export function h(tag, properties = {}, ...children) {
  return fill(Object.assign(document.createElement(tag), properties), ...children);
}

/**
 * @template {Element} Parent
 * @param {Parent} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.flatMap((child) => (child ? [child] : [])));
  return parent;
}

/** Leaves the page, and the keyboard's place in it, alone unless the data has changed.
 * @template Data
 * @param {Element} parent
 * @param {(data: Data) => Child[]} draw
 * @returns {(data: Data) => void}
 */
export function redrawn(parent, draw) {
  let drawn = "";
  return (data) => {
    if (drawn === JSON.stringify(data)) return;
    drawn = JSON.stringify(data);
    const controls = () => [...parent.querySelectorAll("a, button, input")];
    const place = controls().findIndex((control) => control === document.activeElement);
    fill(parent, ...draw(data));
    const control = controls()[place];
    if (control instanceof HTMLElement) control.focus({ preventScroll: true });
  };
}

/** @type {(title: Child, ...children: Child[]) => HTMLElement} */
export const card = (title, ...children) => h("section", {}, title && h("h2", {}, title), ...children);

/** @type {(header: Child[], rows: Child[][]) => HTMLElement} */
export function table(header, rows) {
  const head = h("thead", {}, h("tr", {}, ...header.map((name) => h("th", { scope: "col" }, name))));
  // On a narrow screen each row becomes a block, whose cells show their column's name.
  const labelled = (/** @type {Child} */ cell, /** @type {number} */ column) => {
    const element = h("td", {}, cell);
    element.dataset.label = String(header[column]);
    return element;
  };
  const body = h("tbody", {}, ...rows.map((row) => h("tr", {}, ...row.map(labelled))));
  return h("div", { className: "scroll" }, h("table", {}, head, body));
}

/** @type {(word: string, kind?: string) => HTMLElement} */
export const tag = (word, kind = word) => h("span", { className: `tag ${kind}` }, word);

/** @type {(value: unknown) => HTMLElement} */
export const text = (value) =>
  h("span", { className: "text" }, Array.isArray(value) ? value.join("; ") : String(value ?? ""));

/** @type {(...children: Child[]) => HTMLElement} */
export const soft = (...children) => h("p", { className: "soft" }, ...children);

/** @type {(...children: Child[]) => HTMLElement} */
export const row = (...children) => h("div", { className: "row" }, ...children);

/** @type {(at: string) => HTMLElement} */
export const time = (at) =>
  h("time", { dateTime: at }, new Date(at).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" }));

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

/** @type {(label: string, page: string, query?: Filter) => HTMLElement} */
export const link = (label, page, query) => h("a", { href: address(page, query) }, label);

/** @type {(page: string, query?: Filter) => string} */
export const address = (page, query) => `#/${page}${query ? `?${new URLSearchParams(query)}` : ""}`;

/** @type {(id: string) => HTMLElement} */
export const failureLink = (id) => link(id, `failures/${encodeURIComponent(id)}`);

/** @type {(label: string, work: () => Promise<void>, className?: string) => HTMLButtonElement} */
export const button = (label, work, className = "") =>
  h("button", { type: "button", className, onclick: () => work().catch(notice) }, label);

/** @type {(label: string, name: string, properties?: object) => HTMLElement} */
export const input = (label, name, properties = {}) =>
  h("label", {}, label, h("input", { name, autocomplete: "off", ...properties }));

/** @type {(label: string, name: string, options: string[], chosen?: string | null) => HTMLElement} */
export function select(label, name, options, chosen) {
  const option = (/** @type {string} */ value) => h("option", { value, selected: value === chosen }, value || "any");
  return h("label", {}, label, h("select", { name, ariaLabel: label }, ...options.map(option)));
}

/** Gives `submit` the fields that are not empty.
 * @type {(label: string, submit: (values: Filter) => Promise<void> | void, ...fields: Child[]) => HTMLFormElement} */
export function form(label, submit, ...fields) {
  const element = h("form", { className: "row" }, ...fields, h("button", {}, label));
  element.onsubmit = async (event) => {
    event.preventDefault();
    const values = [...new FormData(element)]
      .filter(([, value]) => value)
      .map(([name, value]) => [name, String(value)]);
    try {
      await submit(Object.fromEntries(values));
      element.reset();
    } catch (error) {
      notice(error);
    }
  };
  return element;
}

/** @param {unknown} what */
export function notice(what) {
  const place = document.querySelector("#notice");
  place?.replaceChildren(what instanceof Error ? what.message : String(what));
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => place?.replaceChildren(), NOTICE_MILLIS);
}
