// The server draws every page. This script fetches them with the pass, and keeps them current.
// The pass is not a cookie, because a browser sends cookies to every port of localhost.

import { update } from "./morph.js";

const $ = (selector) => document.querySelector(selector);
const here = () => location.pathname + location.search;
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

function ask(url, options) {
  return fetch(url, { ...options, headers: { Authorization: `Bearer ${localStorage.pass}` } });
}

// Drawing

let latest = 0;
let drawn = null; // the address of the page being shown
// Set when the person asks for a page or gives an order, until the result is drawn. `scroll` and
// `link` say where to put them, `after` where a growing list begins, and `reset` that the filters
// are to be taken from the address.
let arrival = null;

async function draw() {
  const mine = ++latest;
  const address = new URL(here(), location.origin);
  const after = arrival ? arrival.after : $("[data-after]")?.dataset.after;
  if (after) address.searchParams.set("after", after);
  const response = await ask(address);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (mine !== latest) return;
  const fresh = page.querySelector("#app");
  if (!fresh) throw new Error(`${address} gave status ${response.status}`);
  $("#offline").hidden = true;
  $("#paused").hidden = Boolean(arrival) || getSelection().isCollapsed;
  if (!$("#paused").hidden) return;
  document.title = page.title;
  if (drawn?.split("?")[0] === location.pathname) {
    update($("#app"), fresh, !arrival);
    if (arrival?.reset) document.querySelectorAll("form[method=get]").forEach((form) => form.reset());
  } else {
    $("#app").replaceWith(fresh);
    if (drawn) $("main").focus({ preventScroll: true });
  }
  if (arrival?.scroll !== undefined) scrollTo(0, arrival.scroll);
  if (arrival?.link) $(`main a[href="${CSS.escape(arrival.link)}"]`)?.focus({ preventScroll: true });
  [drawn, arrival] = [here(), null];
  document.body.classList.add("drawn");
  listen(response.status === 401 ? null : fresh.dataset.live);
}

const redraw = () => draw().catch(() => listen(stream?.url ?? "/live"));

// The browser cannot do this itself, as a page is empty until its data has been fetched.
history.scrollRestoration = "manual";

function rememberPlace() {
  const link = $("main a:focus")?.getAttribute("href");
  const place = { scroll: scrollY, link, after: $("[data-after]")?.dataset.after };
  if (drawn) sessionStorage[`place ${drawn}`] = JSON.stringify(place);
}

const rememberedPlace = () => JSON.parse(sessionStorage[`place ${here()}`] ?? '{"scroll": 0}');

function go(url, how = { scroll: 0, reset: true }, replace = false) {
  clearTimeout(typingTimer);
  rememberPlace();
  history[replace ? "replaceState" : "pushState"](null, "", url);
  arrival = how;
  return redraw();
}

document.addEventListener("selectionchange", () => !$("#paused").hidden && getSelection().isCollapsed && redraw());
// A dialog may have been keeping something that is out of date.
document.addEventListener("close", () => $(".stale") && redraw(), true);

// Live updates

let stream = null;

async function listen(url) {
  // A browser has six connections for one server, so a hidden tab gives up its own.
  if (document.hidden) url = null;
  if (stream?.url === url) return;
  stream?.abort.abort();
  stream = url && { url, abort: new AbortController() };
  const signal = stream?.abort.signal;
  while (signal && !signal.aborted) {
    let reader;
    try {
      reader = (await ask(url, { signal })).body.getReader();
      while (!(await reader.read()).done) {
        const began = performance.now();
        await draw();
        await sleep(Math.max(250, 4 * (performance.now() - began)));
      }
    } catch {
      reader?.cancel().catch(() => {});
      if (!signal.aborted) $("#offline").hidden = false;
    }
    await sleep(1000);
  }
}

// Acting

// Shows a message of the daemon's, with what is in backticks as code.
function show(element, message) {
  const code = (textContent) => Object.assign(document.createElement("code"), { textContent });
  element.replaceChildren(...message.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? code(part) : part)));
}

let toastTimer;

function toast(text) {
  show($("#toast"), text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").textContent = ""), 6000);
}

async function send(form) {
  const report = form.querySelector("output");
  if (report) report.value = "";
  const fields = [...new FormData(form)].filter(([, value]) => value !== "");
  const body = JSON.stringify(Object.fromEntries(fields));
  const answer = await ask(form.action, { method: "POST", body })
    .then((response) => response.json())
    .catch(() => ({ error: "The daemon gave no answer. Is it running?" }));
  if (!answer.success) return report ? show(report, answer.error) : toast(answer.error);
  form.reset();
  form.closest("dialog")?.close();
  toast(answer.data.message ?? "The run is queued.");
  if ("opens" in form.dataset) return go(`/runs/${answer.data.sessionId ?? answer.data.sessionHandle}`);
  arrival ??= { after: $("[data-after]")?.dataset.after };
  await redraw();
}

let typingTimer;
let isMidSearch = false; // one search is one entry in the history, however slowly it is typed

function filter(form, isFinal) {
  clearTimeout(typingTimer);
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  const url = location.pathname + (query.size ? `?${query}` : "");
  const isNew = url !== here();
  if (isNew) go(url, {}, isMidSearch);
  isMidSearch = !isFinal && (isNew || isMidSearch);
}

const sending = new WeakSet(); // a double click must not start two runs

addEventListener("submit", async (event) => {
  const form = event.target;
  event.preventDefault();
  if (form.method === "get") return filter(form, true);
  if (sending.has(form)) return;
  sending.add(form);
  await send(form).finally(() => sending.delete(form));
});

addEventListener("input", ({ target: { form } }) => {
  clearTimeout(typingTimer);
  if (form?.method === "get") typingTimer = setTimeout(() => form.isConnected && filter(form, false), 200);
});

addEventListener("change", ({ target }) => {
  if (target.form?.method === "get") filter(target.form, true);
  // The rest of the form depends on this field.
  else if ("query" in target.dataset) go(`?${new URLSearchParams([[target.name, target.value]])}`, {}, true);
});

addEventListener("click", (event) => {
  const { target } = event;
  const opener = target.closest("[data-dialog]");
  if (opener) return document.getElementById(opener.dataset.dialog).showModal();
  if (target.closest("[data-close]")) return target.closest("dialog").close();
  const link = target.closest("a[href^='/']");
  if (link?.origin !== location.origin || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(link.href, link.closest(".tabs") ? {} : undefined);
});

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.form || !$("[type=search]")) return;
  event.preventDefault();
  $("[type=search]").focus();
});

// Starting

async function start() {
  const ticket = new URLSearchParams(location.hash.slice(1)).get("ticket");
  if (ticket) {
    history.replaceState(null, "", here());
    const response = await fetch("/sign-in", { method: "POST", headers: { "X-Ticket": ticket } });
    if (response.ok) localStorage.pass = (await response.json()).data.pass;
  }
  if (!ticket && !arrival && drawn === here()) return; // only the fragment has changed
  clearTimeout(typingTimer);
  rememberPlace();
  isMidSearch = false;
  const isReturn = drawn || performance.getEntriesByType("navigation")[0]?.type !== "navigate";
  arrival = { ...(isReturn ? rememberedPlace() : {}), reset: true };
  await redraw();
}

addEventListener("popstate", start);
addEventListener("pagehide", rememberPlace);
addEventListener("storage", redraw);
document.addEventListener("visibilitychange", () => (document.hidden ? listen(null) : redraw()));
start();
