// The server draws every page. This keeps a live one fresh, and filters a report's events.

const REFRESH_MS = 2000;
const PENDING_MS = 300;
const TIMEOUT_MS = 10000;

const all = (selector, root = document) => [...root.querySelectorAll(selector)];

function isInUse(region) {
  const selection = getSelection();
  return (
    region.querySelector("tbody:hover, .alerts:hover, .plot:hover, :focus-visible") ||
    (!selection.isCollapsed && selection.containsNode(region, true))
  );
}

function keepFresh() {
  const lost = document.querySelector(".lost");
  // What the server last sent for each region; the live DOM also holds what the reader has opened.
  const shown = new Map(all("[data-live]").map((region) => [region.dataset.live, region.outerHTML]));
  let heardAt = new Date();

  function update(fresh) {
    const region = document.querySelector(`[data-live="${fresh.dataset.live}"]`);
    if (!region || shown.get(fresh.dataset.live) === fresh.outerHTML) return;
    const wasPending = region.querySelector(".pending");
    if (!wasPending && (isInUse(region) || fresh.querySelector(".pending"))) return;
    shown.set(fresh.dataset.live, fresh.outerHTML);
    region.replaceWith(fresh);
  }

  async function refresh() {
    try {
      const reply = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
      const page = new DOMParser().parseFromString(await reply.text(), "text/html");
      if (!page.querySelector("[data-live]")) throw new Error("not a page of the service");
      all("[data-live]", page).forEach(update);
      document.title = page.title;
      heardAt = new Date();
      lost.hidden = true;
    } catch {
      lost.textContent = `The service does not answer. This page is from ${heardAt.toLocaleTimeString()}.`;
      document.title = "No answer · stlwatch";
      lost.hidden = false;
    }
    schedule();
  }

  function schedule() {
    const isWaiting = lost.hidden && document.querySelector(".pending");
    setTimeout(refresh, isWaiting ? PENDING_MS : REFRESH_MS * (document.hidden ? 10 : 1));
  }

  schedule();
  // An empty field is no filter.
  document.addEventListener("formdata", ({ formData }) => {
    for (const [name, value] of [...formData]) if (value === "") formData.delete(name);
  });
  all("[data-filter] select").forEach((select) => select.addEventListener("change", () => select.form.requestSubmit()));
}

function seconds(text, otherwise) {
  if (!text.trim()) return otherwise;
  if (!isNaN(text)) return Number(text);
  const hasZone = /(z|\d:\d\d[^-+]*[-+]\d\d(:?\d\d)?)$/i.test(text.trim());
  return Date.parse(text.trim().toUpperCase() + (hasZone ? "" : "Z")) / 1000;
}

function filterReport() {
  const form = document.querySelector("[data-filter]");
  const rows = all("#events [data-event]").map((row) => [row, JSON.parse(row.dataset.event)]);

  function filter() {
    const { type, stream, decision, since, until } = Object.fromEntries(new FormData(form));
    const [earliest, latest] = [seconds(since, -Infinity), seconds(until, Infinity)];
    for (const [row, event] of rows) {
      const named = [type, stream, decision].every((wanted, at) => !wanted || wanted === event[at]);
      const timed = event[3] === null ? !since && !until : earliest <= event[3] && event[3] <= latest;
      row.hidden = !(named && timed);
    }
    document.querySelector("[data-none]").hidden = rows.some(([row]) => !row.hidden);
  }

  function markTab() {
    const page = document.querySelector(":target")?.closest(".page")?.id ?? "overview";
    for (const tab of all(".top nav a")) tab.ariaCurrent = tab.hash === `#${page}` ? "page" : null;
  }

  form.addEventListener("input", filter);
  form.addEventListener("submit", (event) => event.preventDefault());
  addEventListener("hashchange", markTab);
  addEventListener("load", markTab);
}

if (document.body.classList.contains("live")) keepFresh();
else filterReport();
