// The server draws every page; this fetches them with the token, keeps them fresh, and sends answers.
// The token is in this origin's storage, not in a cookie, which servers on other ports would be sent too.

const TOKEN = "ecluse-token";
const PULSE = 1000, PULSE_WHEN_HIDDEN = 10000, PULSE_OF_OVERVIEW = 5000, REDRAW_ANYWAY = 60000;
const POINTER_REST = 1500; // a page holds still for this long after the pointer moved on it
const ARMING = 700; // a question that has just appeared or moved takes no click that was meant for something else

const one = (selector, root = document) => root.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

let token = localStorage.getItem(TOKEN);
let visit = 0; // counts navigations, so that a late reply cannot draw over a newer page
let drawn = { pulse: "", at: 0 };
let pointerMoved = -Infinity;

function send(path, body) {
  const headers = { Authorization: `Bearer ${token}`, "X-Ecluse-Body-Only": "1" };
  const post = body && { method: "POST", body: JSON.stringify(body) };
  return fetch(path, { headers, signal: AbortSignal.timeout(20000), ...post });
}

async function fetchPage() {
  const response = await send(location.pathname + location.search);
  if (!response.headers.get("Content-Type")?.startsWith("text/html")) throw new Error((await response.json()).error);
  const { body } = new DOMParser().parseFromString(await response.text(), "text/html");
  showTimes(body);
  return body;
}

// Navigation

async function show() {
  const mine = ++visit, focused = document.activeElement?.id;
  try {
    const body = await fetchPage();
    if (mine !== visit) return;
    document.body.replaceWith(body);
    all(".question").forEach(arm);
    showCount(Number(one("#waiting")?.dataset.count) || 0);
    (document.getElementById(focused) ?? one("#token") ?? one("main")).focus({ preventScroll: true });
  } catch (error) {
    showConnection(false);
    if (one("#token")) one(".status").textContent = `The console cannot be reached: ${error.message}`;
  }
  drawn.pulse = "";
}

async function go(url) {
  history.pushState(null, "", url);
  await show();
  scrollTo(0, 0);
}

// A wrong token, from a stranger's link too, does not replace one that works.
async function signIn(offered) {
  const kept = token;
  token = offered.trim();
  const accepted = await send("/pulse").then((response) => response.status !== 401, () => false);
  if (accepted) localStorage.setItem(TOKEN, token);
  else token = kept;
  await show();
  if (!accepted && one("#token")) one(".status").textContent = "That token was not accepted.";
}

async function start() {
  const offered = new URLSearchParams(location.hash.slice(1)).get("token");
  if (offered) history.replaceState(null, "", location.pathname + location.search);
  document.body.hidden = Boolean(offered || token);
  if (offered) await signIn(offered);
  else if (token) await show();
  else showTimes(document);
  document.body.hidden = false;
}

// Live updates

async function beat() {
  if (token && !one("#token")) await update().then(() => showConnection(true), () => showConnection(false));
  const pause = document.body.dataset.page === "overview" ? PULSE_OF_OVERVIEW : PULSE;
  setTimeout(beat, document.hidden ? PULSE_WHEN_HIDDEN : pause);
}

async function update() {
  const mine = visit, response = await send("/pulse");
  if (response.status === 401) return show();
  if (!response.ok) throw new Error(response.statusText);
  const { newest, waiting } = await response.json(), pulse = `${newest} ${waiting}`;
  showCount(waiting);
  showTimes(document, "[data-form=relative]");
  if (document.hidden || (pulse === drawn.pulse && Date.now() - drawn.at < REDRAW_ANYWAY)) return;
  const fresh = await fetchPage();
  if (mine !== visit || fresh.dataset.page !== document.body.dataset.page) return;
  if (one("#questions")) mergeQuestions(fresh);
  const heldBack = all("[data-live]").filter((region) => !replaceIfCalm(region, fresh));
  one("#news").hidden = !heldBack.length || Boolean(one("#questions"));
  drawn = { pulse: heldBack.length ? "" : pulse, at: Date.now() };
}

// Says whether the region is up to date now.
function replaceIfCalm(region, page) {
  const fresh = one(`#${region.id}`, page);
  if (fresh.textContent === region.textContent) return true;
  const selection = getSelection();
  const isInUse =
    one(":focus-visible, details[open]", region) ||
    all("input", region).some((input) => input.value) ||
    (!selection.isCollapsed && selection.containsNode(region, true)) ||
    (region.matches(":hover") && performance.now() - pointerMoved < POINTER_REST) ||
    (region.dataset.live === "from-the-top" && region.getBoundingClientRect().top < 0);
  if (isInUse) return false;
  for (const record of all("details[id]", fresh)) record.classList.toggle("new", !document.getElementById(record.id));
  region.replaceWith(fresh);
  return true;
}

// Questions are only ever added at the end, and one that is settled keeps its room, so no button moves.
function mergeQuestions(page) {
  const fresh = all(".question", page);
  for (const card of all(".question:not([data-outcome], [aria-busy])")) {
    if (!fresh.some(({ id }) => id === card.id)) settle(card, "gone", "Answered elsewhere, or expired.");
  }
  for (const card of fresh.filter(({ id }) => !document.getElementById(id))) one("#questions").append(arm(card));
}

function arm(card) {
  const buttons = all("button", card);
  const disable = (disabled) => buttons.forEach((button) => (button.disabled = disabled));
  disable(true);
  setTimeout(disable, ARMING, false);
  return card;
}

function settle(card, outcome, words) {
  if (card.contains(document.activeElement)) card.focus({ preventScroll: true });
  card.dataset.outcome = outcome;
  one("fieldset", card)?.setAttribute("disabled", "");
  one(".status", card).textContent = words;
  if (one("#tidy")) one("#tidy").disabled = false;
}

// What is shown of time and state

const FORMS = {
  clock: { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" },
  dated: { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" },
  minute: { hour: "2-digit", minute: "2-digit", hourCycle: "h23" },
  day: { month: "short", day: "numeric", timeZone: "UTC" },
  full: { dateStyle: "medium", timeStyle: "long" },
};
const formats = Object.fromEntries(Object.entries(FORMS).map(([name, form]) => [name, new Intl.DateTimeFormat([], form)]));

function inWords(time, form) {
  if (form === "relative") {
    const seconds = Math.max(0, (time - Date.now()) / 1000);
    const [size, unit] = [[86400, "days"], [3600, "hours"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
    return `in ${Math.round(seconds / size)} ${unit}`;
  }
  const isToday = time.toDateString() === new Date().toDateString();
  return formats[form === "clock" && !isToday ? "dated" : form].format(time);
}

function showTimes(root, selector = "[datetime]") {
  for (const element of all(selector, root)) {
    const time = new Date(element.getAttribute("datetime"));
    element.textContent = inWords(time, element.dataset.form) + (element.dataset.after ?? "");
    if (element.localName === "time") element.title = formats.full.format(time);
  }
}

function showCount(waiting) {
  const badge = one("#waiting");
  if (badge) badge.textContent = badge.dataset.count = waiting;
  document.title = `${waiting ? `(${waiting}) ` : ""}${document.body.dataset.title} · Ecluse`;
}

function showConnection(isUp) {
  const light = one("#connection"), words = isUp ? "Live" : "Offline";
  if (!light || light.textContent === words) return;
  light.textContent = words;
  light.classList.toggle("down", !isUp);
}

// What the operator does

async function post(path, body) {
  try {
    return await (await send(path, body)).json();
  } catch {
    return { error: "No answer from the server. Try again." };
  }
}

const actions = {
  async answer(button) {
    const card = button.closest(".question"), { decision, scope } = button.dataset;
    if (card.ariaBusy) return;
    card.ariaBusy = "true";
    const { result, error } = await post(`/api/approvals/${card.id}`, { decision, scope, note: one("input", card).value });
    card.ariaBusy = null;
    const approved = scope === "call" ? "Approved." : "Approved for this conversation.";
    if (result === "answered") settle(card, decision, decision === "allow" ? approved : "Rejected.");
    else if (result) settle(card, "gone", "Too late: it was answered elsewhere, or expired.");
    else one(".status", card).textContent = error;
  },
  tidy(button) {
    all(".question[data-outcome]").forEach((card) => card.remove());
    all(".question").forEach(arm);
    button.disabled = true;
  },
  refresh: () => show().then(() => document.body.dataset.page === "feed" && scrollTo(0, 0)),
  "sign-out"() {
    localStorage.removeItem(TOKEN);
    location.assign("/");
  },
};

const forms = {
  "sign-in": () => signIn(one("#token").value),
  filter(form) {
    const given = [...new FormData(form)].map(([name, value]) => [name, value.trim()]).filter(([, value]) => value);
    go(given.length ? `/?${new URLSearchParams(given)}` : "/");
  },
  async unlabel(form) {
    const path = `/api/conversations/${encodeURIComponent(JSON.parse(form.dataset.conversation))}/unlabel`;
    const { result, error } = await post(path, { ...JSON.parse(form.dataset.fields), note: form.elements.note.value });
    if (result) show();
    else one(".status", form).textContent = error;
  },
};

addEventListener("click", (event) => {
  const button = event.target.closest("[data-action]"), link = event.target.closest("a[href]");
  if (button) actions[button.dataset.action](button);
  else if (link && !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey)) {
    event.preventDefault();
    go(link.href);
  }
});
addEventListener("submit", (event) => {
  event.preventDefault();
  forms[event.target.dataset.form](event.target);
});
addEventListener("change", ({ target }) => target.matches("select") && target.form.requestSubmit());
addEventListener("pointermove", () => (pointerMoved = performance.now()));
addEventListener("popstate", start);
addEventListener("storage", () => localStorage.getItem(TOKEN) !== token && location.reload());
document.addEventListener("visibilitychange", () => {
  if (document.hidden && one("#tidy:enabled")) actions.tidy(one("#tidy")); // nobody is pointing at it now
  else if (!document.hidden && token && !one("#token")) update().catch(() => showConnection(false));
});

await start();
setTimeout(beat, PULSE);
