// The server draws every page. This script fetches them with the pass, and keeps them current.
// The pass is not a cookie, because a browser sends cookies to every port of localhost.

const $ = (selector) => document.querySelector(selector);
const here = () => location.pathname + location.search;
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

function ask(url, options) {
  return fetch(url, { ...options, headers: { Authorization: `Bearer ${localStorage.pass}` } });
}

// Drawing

// Changes only what differs, so that focus, selection, typing and opened parts survive.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const key = (node) => `${node.nodeName}#${node.id ?? ""}`;
  const kept = new Set([...fresh.childNodes].map(key));
  let next = old.firstChild;
  const drop = () => {
    const gone = next;
    next = next.nextSibling;
    gone.remove();
  };
  for (const child of [...fresh.childNodes]) {
    let match = next;
    while (match && key(match) !== key(child)) {
      match = child.id || !kept.has(key(match)) ? match.nextSibling : null;
    }
    if (!match) {
      old.insertBefore(child, next);
      continue;
    }
    while (next !== match) drop();
    next = match.nextSibling;
    morph(match, child);
  }
  while (next) drop();
}

let latest = 0;
let drawn = null; // the address of the page being shown

async function draw() {
  const url = here();
  const mine = ++latest;
  const response = await ask(url);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (mine !== latest) return;
  const fresh = page.querySelector("#app");
  if (!fresh) throw new Error(`${url} gave status ${response.status}`);
  document.title = page.title;
  if (drawn?.split("?")[0] === location.pathname) {
    const following = scrollY > 0 && scrollY + innerHeight >= document.body.scrollHeight - 4;
    morph($("#app"), fresh);
    if (following && drawn === url && $("[data-follow]")) scrollTo(0, document.body.scrollHeight);
  } else {
    $("#app").replaceWith(fresh);
    if (drawn) $("main").focus({ preventScroll: true });
  }
  drawn = url;
  $("#offline").hidden = true;
  document.body.classList.add("ready");
  listen(response.status === 401 ? null : fresh.dataset.live);
}

const redraw = () => draw().catch(() => listen(stream?.url ?? "/live"));

async function go(url, { replace = false, keepScroll = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", url);
  await redraw();
  if (!keepScroll) scrollTo(0, 0);
}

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

let toastTimer;

function toast(text) {
  $("#toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").textContent = ""), 6000);
}

async function send(form) {
  const report = form.querySelector("output");
  const fields = [...new FormData(form)].filter(([, value]) => value !== "");
  const body = JSON.stringify(Object.fromEntries(fields));
  const answer = await ask(form.action, { method: "POST", body })
    .then((response) => response.json())
    .catch(() => ({ error: "The daemon gave no answer. Is it running?" }));
  if (!answer.success) return report ? (report.value = answer.error) : toast(answer.error);
  form.reset();
  form.closest("dialog")?.close();
  toast(answer.data.message ?? "The run is queued.");
  if ("opens" in form.dataset) await go(`/runs/${answer.data.sessionId ?? answer.data.sessionHandle}`);
  else await redraw();
}

function filter(form) {
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  go(location.pathname + (query.size ? `?${query}` : ""), { replace: true, keepScroll: true });
}

const sending = new WeakSet(); // a double click must not start two runs

addEventListener("submit", async (event) => {
  const form = event.target;
  event.preventDefault();
  if (form.method === "get") return filter(form);
  if (sending.has(form)) return;
  sending.add(form);
  await send(form).finally(() => sending.delete(form));
});

let typingTimer;

addEventListener("input", ({ target: { form } }) => {
  clearTimeout(typingTimer);
  if (form?.method === "get") typingTimer = setTimeout(() => form.isConnected && filter(form), 200);
});

addEventListener("click", (event) => {
  const { target } = event;
  const opener = target.closest("[data-dialog]");
  if (opener) return document.getElementById(opener.dataset.dialog).showModal();
  if (target.closest("[data-close]")) return target.closest("dialog").close();
  const link = target.closest("a[href^='/']");
  if (link?.origin !== location.origin || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (link.pathname === location.pathname) $("form[method=get]")?.reset();
  go(link.href, { keepScroll: Boolean(link.closest(".tabs")) });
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
  if (ticket || drawn !== here()) await redraw();
}

addEventListener("popstate", start);
addEventListener("storage", redraw);
document.addEventListener("visibilitychange", () => (document.hidden ? listen(null) : redraw()));
start();
