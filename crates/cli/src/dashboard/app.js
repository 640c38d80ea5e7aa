// Keeps the page current, filters its rows, and posts requests.

const REFRESH_MS = 1500;

/** Each part of `main` as the server last sent it. */
const sent = new Map([...document.querySelectorAll("main > [id]")].map((part) => [part.id, part.outerHTML]));

/** @param {string} id @param {string} message @param {string} tone */
function say(id, message, tone) {
  const banner = document.getElementById(id);
  if (banner) {
    banner.textContent = message;
    banner.className = `banner ${tone}`;
  }
}

function filterRows() {
  const input = document.getElementById("filter");
  if (input instanceof HTMLInputElement) {
    const wanted = input.value.toLowerCase();
    for (const row of document.querySelectorAll("tbody tr")) {
      row.toggleAttribute("hidden", !row.textContent?.toLowerCase().includes(wanted));
    }
  }
}

/** @param {string} address @param {string} method @returns {Promise<string>} */
async function call(address, method) {
  const response = await fetch(address, { method }).catch(() => {
    throw new Error("`kubectl serin dashboard` is not running.");
  });
  const body = await response.text();
  if (!response.ok) {
    throw new Error(body);
  }
  return body;
}

/** @param {unknown} error @returns {string} */
function cause(error) {
  return error instanceof Error ? error.message : String(error);
}

// Only what has changed is replaced, so that a selection or a click in progress survives.
async function refresh() {
  const page = new DOMParser().parseFromString(await call(location.pathname, "GET"), "text/html");
  for (const part of page.querySelectorAll("main > [id]")) {
    if (sent.get(part.id) !== part.outerHTML) {
      sent.set(part.id, part.outerHTML);
      document.getElementById(part.id)?.replaceWith(part);
      filterRows();
    }
  }
  say("stale", "", "held");
}

async function keepCurrent() {
  if (!document.hidden) {
    await refresh().catch((error) => say("stale", `This is out of date: ${cause(error)}`, "held"));
  }
  setTimeout(keepCurrent, REFRESH_MS);
}

/** A double click is one request. */
let isAsking = false;

/** @param {MouseEvent} event */
async function request({ target }) {
  const { post, question } = target instanceof HTMLButtonElement ? target.dataset : {};
  if (post && !isAsking && (!question || confirm(question))) {
    isAsking = true;
    say("answer", "Waiting for the operator…", "busy");
    await call(post, "POST").then(
      (answer) => say("answer", answer, "good"),
      (error) => say("answer", cause(error), "bad"),
    );
    isAsking = false;
  }
}

document.addEventListener("click", request);
document.addEventListener("input", filterRows);
setTimeout(keepCurrent, REFRESH_MS);
