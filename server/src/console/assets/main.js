// The frame of the page: which view is shown, and the state of the connection above it.

import { fill, html, part } from "./dom.js";
import { clock, sentence } from "./format.js";
import { keepPulse, onPulse } from "./pulse.js";
import { currentRoute, href } from "./routes.js";
import { startTheme } from "./theme.js";
import { keyView } from "./views/key.js";
import { keysView } from "./views/keys.js";
import { overviewView } from "./views/overview.js";
import { spaceView } from "./views/space.js";
import { trafficView } from "./views/traffic.js";

/** @import { Child } from "./dom.js" */
/** @import { Pulse } from "./pulse.js" */
/** @typedef {(query: URLSearchParams, leaving: AbortSignal) => Child[]} View */

/** @type {Map<string, View>} */
const VIEWS = new Map([
  ["overview", overviewView],
  ["traffic", trafficView],
  ["space", spaceView],
  ["keys", keysView],
  ["key", keyView],
]);

const main = part("main");
let leaving = new AbortController();

function showView() {
  leaving.abort();
  leaving = new AbortController();
  const { view, query } = currentRoute();
  const build = VIEWS.get(view);
  if (!build) return location.replace(href(""));
  fill(main, build(query, leaving.signal));
  for (const link of document.querySelectorAll("a")) {
    const isCurrent = link.dataset.views?.split(" ").includes(view);
    link.ariaCurrent = isCurrent ? "page" : null;
    if (isCurrent) document.title = `${link.textContent} · quorate console`;
  }
}

/** @param {Pulse} pulse */
function verdict({ status, lost }) {
  if (lost) return ["Disconnected", "bad"];
  if (!status) return ["Connecting", ""];
  if (!status.healthy) return ["Unhealthy", "bad"];
  return status.problems.length > 0 ? ["Needs a look", "warn"] : ["Healthy", "good"];
}

/** @param {Pulse} pulse */
function showConnection(pulse) {
  const [label, tone] = verdict(pulse);
  const [health, connection] = [part("#health"), part("#connection")];
  health.className = `badge ${tone}`;
  // A screen reader repeats whatever is written here, even if it is the same.
  if (health.textContent !== label) fill(health, label);

  const { lost, heard } = pulse;
  main.classList.toggle("stale", Boolean(lost && heard));
  if (!lost) return void fill(connection);
  const title =
    lost.what === "console"
      ? "Lost the connection to the console."
      : "The cluster does not answer.";
  const age = heard ? ` What you see is from ${clock(heard)}.` : "";
  const notice = html("p", {}, html("strong", {}, title), ` ${sentence(lost.why)}${age} Retrying…`);
  if (connection.textContent !== notice.textContent) fill(connection, notice);
}

const findField = () => main.querySelector("input");

addEventListener("hashchange", () => {
  showView();
  scrollTo(0, 0);
  (currentRoute().view === "keys" ? findField() : main)?.focus({ preventScroll: true });
});

addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof HTMLInputElement;
  if (event.key !== "/" || isTyping || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  if (currentRoute().view === "keys") findField()?.focus();
  else location.hash = href("keys");
});

part("#skip").addEventListener("click", () => main.focus());
startTheme(part("#theme"));
onPulse(showConnection);
showView();
keepPulse();
