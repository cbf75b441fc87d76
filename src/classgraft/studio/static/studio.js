// Turns what a person does into requests, one at a time, and draws each answer.

import { $, signed, toast } from "./dom.js";
import { drawGrid, enlarge, focusedCard, isInUse, moveFocus } from "./grid.js";
import * as panels from "./panels.js";

// On a phone the dial lies below the ranking, so that is kept short.
const PAGE = innerWidth > 820 ? 30 : 12;
const POLL_MS = 500;
const RERANK_MS = 2500;

const focus = {
  name: new URLSearchParams(location.hash.slice(1)).get("class"),
  tab: "best",
  loser: null,
  loserName: "",
  limit: PAGE,
  skipped: [],
};
let state = null;
let last = Promise.resolve();
let waiting = 0;
let isAnswering = false;
let wantedShift = null;
let isOffline = false;
let isBehind = false;
let rankedAt = 0;

// `fields` may be a function, which is called when the request's turn comes.
function send(action, fields = {}, { unasked = false } = {}) {
  if (!unasked) setWaiting(+1);
  last = last.then(async () => {
    try {
      const body = { ...(typeof fields === "function" ? fields() : fields), focus };
      const response = await fetch(`api/${action}`, {
        method: "POST",
        headers: { "Content-Type": "application/json" },
        body: JSON.stringify(body),
      }).catch(() => null);
      if (!response) return goOffline(!unasked && action !== "view");
      const answer = await response.json().catch(() => ({ error: "That failed. See the terminal." }));
      if (answer.error) return toast(answer.error, true);
      if (answer.notice) toast(answer.notice);
      if (unasked) keepQuestion(answer);
      draw(answer, unasked && isInUse() && state?.current?.listed.length > 0);
      return true;
    } finally {
      if (!unasked) setWaiting(-1);
    }
  });
  return last;
}

function setWaiting(step) {
  waiting += step;
  document.body.ariaBusy = waiting > 0;
}

function goOffline(lostChange) {
  isOffline = true;
  panels.trouble("The studio is not running. Start it again with the same command: your marks are kept.");
  if (lostChange) toast("That last change did not reach the studio.", true);
}

// What a person is about to answer must not change because more of the folder was read.
function keepQuestion({ current }) {
  const asked = state?.current?.offered[0];
  if (!asked || current?.class !== state.current.class) return;
  const others = current.offered.filter((card) => card.key !== asked.key);
  current.offered = [asked, ...others].slice(0, Math.max(current.offered.length, 1));
}

function draw(answer, holdGrid) {
  state = answer;
  isOffline = false;
  isBehind = holdGrid;
  rankedAt = Date.now();
  const { current } = state;
  document.body.className = `${current ? "has-class" : "fresh"} ${state.modality}`;
  document.title = current ? `${current.class} · classgraft studio` : "classgraft studio";
  panels.drawStatus(state);
  panels.drawHeader(state);
  if (!current) {
    if (document.activeElement === document.body) $("name").focus();
    return;
  }

  if (focus.name !== current.class) turnTo(current.class);
  history.replaceState(null, "", `#${new URLSearchParams({ class: current.class })}`);
  panels.drawClasses(state, (name) => send("view", () => turnTo(name)));
  panels.drawRecipe(current);
  panels.drawQuestion(state);
  panels.drawTabs(state, focus);
  panels.drawDial(state, wantedShift !== null);
  panels.drawLosers(state, focus, ({ row, name }) => {
    list("taken", row, name);
    $("tabs").scrollIntoView({ block: "nearest" });
  });
  if (!holdGrid) drawGrid(current.listed, mark);
}

function turnTo(name) {
  Object.assign(focus, { name, tab: "best", loser: null, limit: PAGE, skipped: [] });
}

function list(tab, loser = null, loserName = "") {
  Object.assign(focus, { tab, loser, loserName, limit: PAGE });
  send("view");
}

const mark = (key, right) => send("mark", { name: state.current.class, key, right });

// Until the next question is on the page, a second key press would answer one that nobody saw.
async function answer(right) {
  const card = state?.current?.offered[0];
  if (!card || isAnswering) return;
  isAnswering = true;
  $("question").dataset.answer = right;
  if (right === null) focus.skipped.push(card.key);
  await (right === null ? send("view") : mark(card.key, right));
  delete $("question").dataset.answer;
  isAnswering = false;
}

// A drag sends only its latest position, however many it passes through.
function moveDial(shift) {
  $("dial").value = shift;
  $("shift").textContent = signed($("dial").valueAsNumber, 1);
  const isQueued = wantedShift !== null;
  wantedShift = $("dial").valueAsNumber;
  if (isQueued) return;
  send("shift", () => {
    const fields = { shift: wantedShift };
    wantedShift = null;
    return fields;
  });
}

async function poll() {
  const progress = await fetch("api/progress").then((reply) => reply.json(), () => null);
  if (!progress) goOffline(false);
  else if (state && !isOffline) panels.drawStatus({ ...state, progress });
  if (progress && !waiting && needsRanking(progress)) await send("view", {}, { unasked: true });
  setTimeout(poll, progress?.busy || isBehind ? POLL_MS : 4 * POLL_MS);
}

function needsRanking({ busy }) {
  if (isOffline || !state) return true;
  if (busy) return state.current?.listed.length === 0 || Date.now() > rankedAt + RERANK_MS;
  return state.progress.busy || (isBehind && !isInUse());
}

async function whileShowing(button, text, request) {
  const label = button.textContent;
  button.textContent = text;
  const succeeded = await request;
  button.textContent = label;
  return succeeded;
}

const undo = () => state?.unsaved && send("undo");
const save = () =>
  state?.unsaved && $("save").textContent === "Save" && whileShowing($("save"), "Saving…", send("save"));

$("add").onsubmit = async (event) => {
  event.preventDefault();
  $("add-button").disabled = true;
  const fields = { name: $("name").value, description: $("description").value };
  const request = send("add", fields);
  if (await whileShowing($("add-button"), "Making it…", request)) {
    $("add").reset();
    document.activeElement.blur();
  }
  $("add-button").disabled = false;
};
$("reword").onsubmit = async (event) => {
  event.preventDefault();
  if (await send("describe", { name: focus.name, description: $("words").value })) {
    document.activeElement.blur();
  }
};
$("words").oninput = () => ($("reword-button").hidden = $("words").value === $("words").defaultValue);
$("words").onkeydown = (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault();
  $("reword").requestSubmit();
};
$("remove").onclick = () => send("remove", { name: focus.name });
$("yes").onclick = () => answer(true);
$("no").onclick = () => answer(false);
$("skip").onclick = () => answer(null);
$("undo").onclick = undo;
$("save").onclick = save;
$("help").onclick = () => $("keys").showModal();
$("dial").oninput = () => moveDial($("dial").value);
$("reset").onclick = () => moveDial(0);
$("loser").onclick = () => list("taken");
$("more").onclick = () => {
  focus.limit += 2 * PAGE;
  send("view");
};
for (const tab of $("tabs").querySelectorAll("[data-tab]")) tab.onclick = () => list(tab.dataset.tab);
for (const dialog of document.querySelectorAll("dialog")) {
  dialog.onclick = (event) => event.target === dialog && dialog.close();
}

function shortcut({ key, ctrlKey, metaKey, altKey, shiftKey, target }) {
  const letter = key.toLowerCase();
  const isTyping = target.matches("textarea, input:not([type=range])");
  if ((ctrlKey || metaKey) && !altKey) {
    return shiftKey ? null : { s: save, z: isTyping ? null : undo }[letter];
  }
  if (key === "Escape") return () => target.blur();
  if (isTyping || (altKey && !"[]".includes(key))) return null;
  if (key === "?") return $("help").onclick;
  if (!state?.current) return null;
  if (key.startsWith("Arrow")) return target === $("dial") ? null : () => moveFocus(key);

  const card = focusedCard();
  const shown = card ?? state.current.offered[0];
  const nudge = (sign) => () => moveDial($("dial").valueAsNumber + (sign * $("dial").max) / 25);
  return {
    y: () => (card ? mark(card.key, true) : answer(true)),
    n: () => (card ? mark(card.key, false) : answer(false)),
    s: () => (card ? moveFocus("ArrowRight") : answer(null)),
    backspace: card && card.right !== null && (() => mark(card.key, null)),
    " ": shown && !target.matches("button") && (() => enlarge(shown)),
    "[": nudge(-1),
    "]": nudge(+1),
    a: () => $("name").focus(),
    u: undo,
  }[letter];
}

document.onkeydown = (event) => {
  const act = !document.querySelector("dialog[open]") && event.key && shortcut(event);
  if (!act) return;
  event.preventDefault();
  // A key that is held down must not mark a whole row of inputs.
  if (!(event.repeat && /^[yn]$/i.test(event.key))) act();
};

send("view").then(poll);
