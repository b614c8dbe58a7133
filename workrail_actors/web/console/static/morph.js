// Updating the page in place, without disturbing what a person is reading or typing.
//
// Only what differs is changed. What the person owns is never changed: typed text, an opened
// `details`, and the error in an `output`. What the server no longer shows is not removed while the
// person is using it, but marked `stale`. What is on screen stays where it is.

const opened = new WeakSet(); // the `details` that the person has toggled

addEventListener("click", ({ target }) => {
  const details = target.closest("summary")?.parentElement;
  if (details) opened.add(details);
});

const ROW = ":is(tr, li)[id]";

function onScreen(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

const isDraft = (field) => field.value !== field.defaultValue && !field.closest("dialog");

const all = (root, selector) => [...root.querySelectorAll(selector)];
const drafts = (root) => [...all(root, "dialog[open]"), ...all(root, "textarea, input").filter(isDraft)];
const unfolded = (root) => all(root, "details[open]").filter((each) => opened.has(each) && onScreen(each));
const errors = (root) => all(root, "output:not(:empty)").filter(onScreen);
// A list at the top of the page may be watched for hours, and has to stay current.
const rowsScrolledTo = (root) => (scrollY > 0 ? all(root, ROW).filter(onScreen) : []);

// Nodes with the same key stand for the same thing. A button never turns into another order's.
function key(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  const names = ["name", "action", "data-dialog"].map((name) => node.getAttribute(name));
  return node.id ? `${node.nodeName}#${node.id}` : [node.nodeName, node.classList[0], ...names].join();
}

function morph(old, fresh, inUse) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.nodeName === "OUTPUT" || old.isEqualNode(fresh)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const unmatched = Map.groupBy(old.childNodes, key);
  const pairs = [...fresh.childNodes].map((child) => [child, unmatched.get(key(child))?.shift()]);
  for (const node of [...unmatched.values()].flat()) {
    if (inUse.has(node)) node.classList.add("stale");
    else node.remove();
  }
  let next = old.firstChild;
  for (const [child, match] of pairs) {
    // Moving an element would cost it its focus and its scroll position, so one that is ahead stays.
    const isAhead = match?.nodeType === Node.ELEMENT_NODE && next?.compareDocumentPosition(match) & Node.DOCUMENT_POSITION_FOLLOWING;
    if (match && (match === next || isAhead)) next = match.nextSibling;
    else old.insertBefore(match ?? child, next);
    if (match) morph(match, child, inUse);
  }
}

// The elements that should not move on screen, the most important first.
function anchors(root) {
  const pointedAt = all(root, "button:hover, :is(input, textarea):focus");
  const read = scrollY > 0 ? all(root, "main [id]:not(:has([id]:not(dialog)))") : [];
  const visible = [...pointedAt, ...read].filter((each) => !each.closest("dialog, svg") && onScreen(each));
  return visible.map((each) => [each, each.getBoundingClientRect().top]);
}

// `isLive` is false if the person asked for the change, and then only their drafts are kept.
export function update(root, fresh, isLive) {
  // Decided before anything changes, as each change moves what is on screen.
  const handled = [...drafts(root), ...(isLive ? [...unfolded(root), ...errors(root)] : [])];
  const inUse = new Set(isLive ? rowsScrolledTo(root) : []);
  for (let each of handled) for (; each; each = each.parentElement) inUse.add(each);
  const atEnd = scrollY > 0 && scrollY + innerHeight >= document.body.scrollHeight - 4;
  const isFollowing = isLive && atEnd && !handled.length && root.querySelector("[data-follow]");
  const before = anchors(root);
  morph(root, fresh, inUse);
  const [anchor, top] = before.find(([each]) => each.isConnected) ?? [];
  if (isFollowing) scrollTo(0, document.body.scrollHeight);
  else if (anchor) scrollBy(0, Math.round(anchor.getBoundingClientRect().top - top));
}
