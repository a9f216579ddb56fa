// The server draws every page. This keeps a live one fresh, and turns a report's pages.

const REFRESH_MS = 2000;
const PENDING_MS = 300;
const TIMEOUT_MS = 10000;
const RULES_AT_FIRST = 8;

const all = (selector, root = document) => [...root.querySelectorAll(selector)];

// Changes `old` in place until it equals `fresh`, so that the focus, a selection and what is unfolded are kept.
function morph(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || old.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  const [olds, freshes] = [[...old.childNodes], [...fresh.childNodes]];
  freshes.forEach((child, at) => (olds[at] ? morph(olds[at], child) : old.append(child)));
  olds.slice(freshes.length).forEach((child) => child.remove());
}

// Only lists are ever held, since a row must not move away under a click. The verdict never is.
function isInUse(region) {
  const selection = getSelection();
  return (
    region.hasAttribute("data-holds") &&
    (region.querySelector("tbody:hover, .alerts:hover, :focus-visible") ||
      (!selection.isCollapsed && selection.containsNode(region, true)))
  );
}

function keepFresh() {
  const lost = document.querySelector(".lost");
  // What the server last sent for each region; the live DOM also holds what the reader has opened.
  const shown = new Map(all("[data-live]").map((region) => [region.dataset.live, region.outerHTML]));
  let [heardAt, timer] = [new Date(), null];

  function update(region, fresh) {
    const wasPending = region.querySelector(".pending");
    if (shown.get(region.dataset.live) === fresh.outerHTML || (!wasPending && fresh.querySelector(".pending"))) return;
    if (isInUse(region)) {
      const note = Object.assign(document.createElement("p"), { className: "held", role: "status" });
      note.textContent = "Held still while you use it. There is newer data.";
      if (!region.querySelector(".held")) region.append(note);
      return;
    }
    shown.set(region.dataset.live, fresh.outerHTML);
    const hadFocus = region.contains(document.activeElement);
    morph(region, fresh);
    if (hadFocus && !region.contains(document.activeElement)) {
      region.tabIndex = -1;
      region.focus({ preventScroll: true });
    }
  }

  async function refresh() {
    let problem = "The service does not answer.";
    clearTimeout(timer);
    try {
      const reply = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
      const page = new DOMParser().parseFromString(await reply.text(), "text/html");
      if (!page.querySelector("[data-live]")) throw new Error("not a page of the service");
      const pairs = all("[data-live]").map((old) => [old, page.querySelector(`[data-live="${old.dataset.live}"]`)]);
      for (const [old, fresh] of pairs) if (fresh) update(old, fresh);
      filterRules();
      document.title = page.title;
      if (pairs.every(([, fresh]) => fresh)) {
        // A refusal has given way to the page itself.
        if (reply.ok && document.querySelector("[data-refusal]")) location.reload();
        problem = null;
      } else if (reply.ok) location.reload();
      else problem = `This page is no longer served. ${page.querySelector("[data-refusal]")?.textContent ?? ""}`;
    } catch {
      document.title = "No answer · stlwatch";
    }
    if (problem) lost.textContent = `${problem} What you see is from ${heardAt.toLocaleTimeString()}.`;
    else heardAt = new Date();
    lost.hidden = !problem;
    schedule();
  }

  function schedule() {
    const isWaiting = lost.hidden && document.querySelector(".pending");
    clearTimeout(timer);
    timer = setTimeout(refresh, isWaiting ? PENDING_MS : REFRESH_MS * (document.hidden ? 10 : 1));
  }

  schedule();
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  // An empty field is no filter.
  document.addEventListener("formdata", ({ formData }) => {
    for (const [name, value] of [...formData]) if (value === "") formData.delete(name);
  });
}

// Seconds or a date, also as the pages print them.
function seconds(text, otherwise) {
  text = text.trim().replace(/(?<=\d)\s*s$/, "");
  if (!text) return otherwise;
  if (!isNaN(text)) return Number(text);
  if (!/^\d{4}-\d\d-\d\d/.test(text)) return NaN;
  const hasZone = /(z|\d:\d\d[^-+]*[-+]\d\d(:?\d\d)?)$/i.test(text);
  return Date.parse(text.toUpperCase().replace(/ UTC$/, "") + (hasZone ? "" : "Z")) / 1000;
}

// A report's address is #page, or #events?filter.
function turnPages() {
  const form = document.querySelector("[data-filter]");
  const rows = all("#events [data-event]").map((row) => [row, JSON.parse(row.dataset.event)]);

  function filter() {
    const { type, stream, decision, since, until } = Object.fromEntries(new FormData(form));
    const [earliest, latest] = [seconds(since, -Infinity), seconds(until, Infinity)];
    for (const [row, event] of rows) {
      const named = [type, stream, decision].every((wanted, at) => !wanted?.trim() || wanted.trim() === event[at]?.trim());
      const timed = event[3] === null ? !since && !until : earliest <= event[3] && event[3] <= latest;
      row.hidden = !(named && timed);
    }
    document.querySelector("[data-none]").hidden = rows.some(([row]) => !row.hidden);
    document.querySelector("[data-bad-time]").hidden = !(isNaN(earliest) || isNaN(latest));
  }

  function turn() {
    const [name, query] = location.hash.slice(1).split("?");
    const page = document.getElementById(name)?.closest(".page") ?? document.getElementById("overview");
    for (const each of all(".page")) each.classList.toggle("current", each === page);
    for (const tab of all(".top nav a")) tab.ariaCurrent = tab.hash === `#${page.id}` ? "page" : null;
    if (page.id === "events") {
      const wanted = new URLSearchParams(query);
      for (const field of all("[name]", form)) field.value = wanted.get(field.name) ?? "";
      filter();
    }
    if (name === page.id) scrollTo(0, 0);
  }

  form.addEventListener("input", () => {
    history.replaceState(null, "", `#events?${new URLSearchParams([...new FormData(form)].filter(([, value]) => value))}`);
    filter();
  });
  form.addEventListener("submit", (event) => event.preventDefault());
  addEventListener("hashchange", turn);
  document.body.classList.add("turned");
  turn();
}

function filterRules() {
  const choice = document.querySelector("[data-rules]");
  for (const table of choice ? all("table.library") : []) {
    const rows = all("tbody tr", table);
    const most = choice.value || table.hasAttribute("data-whole") ? Infinity : RULES_AT_FIRST;
    const chosen = rows.filter((row) => !choice.value || JSON.parse(row.dataset.decisions).includes(choice.value));
    for (const row of rows) row.hidden = !chosen.slice(0, most).includes(row);
    const note = table.nextElementSibling;
    note.hidden = chosen.length > 0 && chosen.length <= most;
    note.textContent = chosen.length
      ? `These are the ${most} broadest of ${rows.length}. Choose a decision above to see all of its rules.`
      : "None is for this decision.";
  }
}

function showLinkedRule() {
  const row = document.getElementById(location.hash.slice(1));
  if (row?.dataset.decisions) document.querySelector("[data-rules]").value = JSON.parse(row.dataset.decisions)[0];
  filterRules();
  if (row?.dataset.decisions) row.scrollIntoView({ block: "center" });
}

if (document.body.classList.contains("live")) keepFresh();
else turnPages();
document.querySelector("[data-rules]")?.addEventListener("change", filterRules);
addEventListener("hashchange", showLinkedRule);
showLinkedRule();
// As a link, it would turn a report's page.
document.querySelector(".skip").addEventListener("click", (event) => {
  event.preventDefault();
  document.querySelector("main").focus();
});
let folded = [];
addEventListener("beforeprint", () => (folded = all("details:not([open])")).forEach((each) => (each.open = true)));
addEventListener("afterprint", () => folded.forEach((each) => (each.open = false)));
