// Shows the view of the window's address, from the stream on which the console sends it, and passes links and forms on.

import {parse, patchChildren} from "./patch.js";
import "./keys.js";

const keptLines = 1000, typingPause = 150, retryPause = 1000, outcomeTime = 6000;
const view = document.getElementById("view"), offline = document.getElementById("offline");
const stopped = "The console has stopped, so this page is out of date. Run zero console again.";

let stream = new AbortController(), timer, outcomeTimer;
// arriving is set until the first view of a new address has been shown.
let arriving = true;
// ticketRefusal says why the link did not let this browser in.
let ticketRefusal = "";
// ownKey is read once. A later console at the same port stores another, and may be of another cluster than this page names.
let ownKey = localStorage.getItem("key");

const address = () => location.pathname + location.search;

function request(path, options, key = ownKey) {
  return fetch(path, {...options, headers: {"Console-Key": key ?? ""}});
}

// start trades the link's ticket for a key, if the address has one.
async function start() {
  const ticket = location.hash.slice(1);
  if (/^\w+$/.test(ticket)) {
    history.replaceState(null, "", address());
    try {
      const answer = await request("/-/key", {method: "POST"}, ticket);
      const text = await answer.text();
      if (answer.ok) localStorage.setItem("key", ownKey = text);
      ticketRefusal = answer.ok ? "" : text;
    } catch (error) {
      ticketRefusal = `The link could not be used: ${error.message}`;
    }
  }
  arriving = true;
  follow();
}

function stopFollowing() {
  clearTimeout(timer);
  stream.abort();
}

// follow uses fetch, since an EventSource cannot send the key in a header.
async function follow() {
  stopFollowing();
  stream = new AbortController();
  const {signal} = stream;
  view.ariaBusy = "true";
  try {
    const answer = await request("/-/live" + address(), {signal});
    if (!answer.ok) {
      offline.textContent = ticketRefusal || await answer.text();
      view.replaceChildren();
      return;
    }
    for await (const [event, html] of readEvents(answer.body)) {
      if (signal.aborted) return;
      if (event === "view") showView(html);
      if (event === "lines") addLines(html);
    }
  } catch (error) {
    if (!signal.aborted) console.warn(error);
  }
  if (signal.aborted) return;
  offline.textContent = stopped;
  timer = setTimeout(follow, retryPause);
}

async function* readEvents(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; !(chunk = await reader.read()).done;) {
    const messages = (rest + chunk.value).split("\n\n");
    rest = messages.pop();
    for (const message of messages) {
      const [event, data] = message.split("\n").map(line => line.slice(line.indexOf(" ") + 1));
      yield [event, JSON.parse(data)];
    }
  }
}

function showView(html) {
  const focused = document.activeElement;
  if (arriving) view.replaceChildren(parse(html));
  else patchChildren(view, parse(html));
  if (view.ariaBusy === "true") document.getElementById("log")?.replaceChildren(); // a new stream sends its lines anew
  document.title = view.firstElementChild?.dataset.title ?? "Zero";
  if (arriving) {
    scrollTo(0, 0);
    (view.querySelector("[autofocus]") ?? view.querySelector("main"))?.focus({preventScroll: true});
    document.activeElement.select?.();
  } else if (focused !== document.activeElement && focused.isConnected) { // its row has moved
    focused.focus({preventScroll: true});
  }
  offline.textContent = "";
  view.ariaBusy = "false";
  arriving = false;
  if (document.hidden) stopFollowing();
}

// addLines follows the log's end, unless the reader has scrolled away from it.
function addLines(html) {
  const log = document.getElementById("log");
  if (!log) return;
  const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 24;
  log.append(parse(html));
  for (let extra = log.childElementCount - keptLines; extra > 0; extra--) log.firstElementChild.remove();
  if (atEnd) log.scrollTop = log.scrollHeight;
}

// leave keeps a question that is still on the screen from being answered for another address.
function leave() {
  stopFollowing();
  view.ariaBusy = "true";
  view.querySelector("form[method=post] button")?.setAttribute("disabled", "");
}

function go(to, replace) {
  leave();
  if (replace || to === address()) history.replaceState(null, "", to);
  else history.pushState(null, "", to);
  arriving = true;
  follow();
}

// applyQuery puts a form's fields into the address.
function applyQuery(form, pause) {
  leave();
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value !== "")).toString();
  history.replaceState(null, "", location.pathname + (query && "?" + query));
  document.getElementById("refusal")?.replaceChildren();
  timer = setTimeout(follow, pause);
}

async function answerQuestion(form) {
  const button = form.querySelector("button"), asked = address();
  if (button.disabled || form.inert) return;
  form.inert = true;
  let refusal;
  try {
    const answer = await request("/-/act" + asked, {method: "POST", body: new URLSearchParams(new FormData(form))});
    if (answer.ok) {
      const {message, next} = await answer.json();
      announce(message);
      if (address() === asked) go(next, true);
      else form.inert = false;
      return;
    }
    refusal = await answer.text();
  } catch {
    refusal = "The console did not answer, so it is not known whether this was done.";
  }
  if (!form.isConnected) return announce(refusal);
  form.querySelector("#refusal").textContent = refusal;
  form.inert = false;
  button.focus();
}

function announce(message) {
  const outcome = document.getElementById("outcome");
  outcome.textContent = message;
  clearTimeout(outcomeTimer);
  outcomeTimer = setTimeout(() => outcome.replaceChildren(), outcomeTime);
}

addEventListener("click", event => {
  const link = event.target.closest("a[href]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(link.getAttribute("href"), link.hasAttribute("data-back"));
});

addEventListener("input", event => {
  if (event.target.form?.hasAttribute("data-query")) applyQuery(event.target.form, typingPause);
});

addEventListener("submit", event => {
  if (event.target.method === "dialog") return;
  event.preventDefault();
  if (event.target.method === "post") answerQuestion(event.target);
  else applyQuery(event.target, 0);
});

addEventListener("popstate", () => {
  leave();
  start();
});

// A browser opens only six connections to one address, so a tab that is not seen gives its own up. A question stays as it was asked.
document.addEventListener("visibilitychange", () => {
  if (document.hidden) stopFollowing();
  else if (view.ariaBusy !== "false" || !view.querySelector(".question")) follow();
});

start();
