// Turns what a person does into requests, one at a time, and draws each answer.

import { $, confirmed, isInSight, onSingleClick, signed, toast } from "./dom.js";
import { drawGrid, enlarge, focusedCard, isInUse, listedKeys, moveFocus } from "./grid.js";
import * as panels from "./panels.js";

// On a phone the balance lies below the ranking, so that is kept short.
const PAGE = innerWidth > 820 ? 30 : 12;
const MOST_LISTED = 600;
const POLL_MS = 500;
const RERANK_MS = 2500;
// Nobody has seen a question sooner than this, or a question that came unasked.
const GLANCE_MS = 250;
const SURPRISE_MS = 1000;

const tab = (sessionStorage.tab ??= String(Math.random()));
const focus = {
  name: new URLSearchParams(location.hash.slice(1)).get("class"),
  tab: "best",
  loser: null,
  loserName: "",
  query: "",
  start: 0,
  limit: PAGE,
  skipped: [],
};
let state = null;
let last = Promise.resolve();
let waiting = 0;
let wantedShift = null;
let isDragging = false;
let describing = null;
let isOffline = false;
let isBehind = false;
let rankedAt = 0;

// `fields` may be a function, which is called when the request's turn comes. The ranking keeps
// its order while the pointer or the keyboard is in it, unless the request `relists`.
function send(action, fields = {}, { unasked = false, relists = false } = {}) {
  if (!unasked) setWaiting(+1);
  last = last.then(async () => {
    try {
      const own = typeof fields === "function" ? fields() : fields;
      const held = isInUse() && !relists ? listedKeys() : [];
      const body = { ...own, tab, focus: { ...focus, held } };
      let answer = await post(action, body);
      if (answer?.confirm) {
        const sure = await confirmed(answer.confirm);
        answer = await post(sure ? action : "view", { ...body, sure });
      }
      if (!answer) return goOffline(!unasked && action !== "view");
      if (answer.error) return toast(answer.error, true);
      if (answer.notice) toast(answer.notice);
      if (unasked) keepQuestion(answer);
      // The pointer may have come in since the request left.
      const isLate = !relists && !held.length && isInUse() && listedKeys().length > 0;
      isBehind = isLate || held.length > 0;
      draw(answer, { unasked, isLate });
      return true;
    } finally {
      if (!unasked) setWaiting(-1);
    }
  });
  return last;
}

async function post(action, body) {
  const headers = { "Content-Type": "application/json" };
  const request = fetch(`api/${action}`, { method: "POST", headers, body: JSON.stringify(body) });
  const response = await request.catch(() => null);
  return response?.json().catch(() => ({ error: "That failed. See the terminal." }));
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
function keepQuestion({ current, progress }) {
  const asked = state?.current?.offered[0];
  if (!asked || !current || progress.revision !== state.progress.revision) return;
  const others = current.offered.filter((card) => card.key !== asked.key);
  current.offered = [asked, ...others].slice(0, Math.max(current.offered.length, 1));
}

function draw(answer, { unasked, isLate }) {
  const isSameClass = answer.current?.class === state?.current?.class;
  state = answer;
  isOffline = false;
  rankedAt = Date.now();
  const { current } = state;
  document.body.className = `${current ? "has-class" : "fresh"} ${state.modality}`;
  document.title = current ? `${current.class} · classgraft studio` : "classgraft studio";
  panels.drawStatus(state);
  panels.drawHeader(state);
  if (!current) {
    drawUnsent();
    if (document.activeElement === document.body) $("name").focus();
    return;
  }

  if (focus.name !== current.class) turnTo(current.class);
  history.replaceState(null, "", `#${new URLSearchParams({ class: current.class })}`);
  panels.drawClasses(state, (name) => send("view", () => turnTo(name), { relists: true }));
  panels.drawRecipe(current);
  drawUnsent();
  const arriving = panels.drawQuestion(state);
  if (arriving) {
    setWaiting(+1);
    arriving.then(() => setTimeout(setWaiting, unasked ? SURPRISE_MS : GLANCE_MS, -1));
  }
  panels.drawTabs(state, focus, MOST_LISTED);
  panels.drawBalance(state, wantedShift !== null);
  panels.drawEstimate(state);
  panels.drawLosers(state, focus, ({ row, name }) => {
    list({ tab: "taken", loser: row, loserName: name });
    $("tabs").scrollIntoView({ block: "nearest" });
  });
  if (!(isLate && isSameClass)) drawGrid(current.listed, mark);
}

const hasUnsentWords = () => Boolean(state?.current) && $("words").value !== $("words").defaultValue;

function drawUnsent() {
  $("reword-button").hidden = !hasUnsentWords();
  $("save").disabled = !state.unsaved && !hasUnsentWords();
}

function turnTo(name) {
  $("find").value = "";
  Object.assign(focus, { name, tab: "best", loser: null, query: "", start: 0, limit: PAGE, skipped: [] });
}

function list(choices) {
  Object.assign(focus, { start: 0, limit: PAGE }, choices);
  return send("view", {}, { relists: true });
}

const mark = (key, right) => send("mark", { name: state.current.class, key, right });

// While the page waits, the question may change, and a press would answer one that nobody saw.
async function answer(right) {
  const card = state?.current?.offered[0];
  if (!card || waiting || !isInSight($("subject"))) return;
  $("question").dataset.answer = right;
  if (right === null) focus.skipped.push(card.key);
  await (right === null ? send("view") : mark(card.key, right));
  delete $("question").dataset.answer;
}

function addPhotos(files) {
  const name = state.current.class;
  for (const file of files) {
    const reader = new FileReader();
    setWaiting(+1);
    reader.onloadend = () => setWaiting(-1);
    reader.onerror = () => toast(`${file.name} cannot be read.`, true);
    reader.onload = () => {
      const photo = reader.result.split(",")[1] ?? "";
      send("mark", { name, right: true, file: file.name, photo }, { relists: true });
    };
    reader.readAsDataURL(file);
  }
}

// Leaving the field sends its words, and so does saving.
function describe() {
  if (!hasUnsentWords()) return true;
  const fields = { name: $("words").dataset.name, description: $("words").value };
  return (describing ??= send("describe", fields).then((succeeded) => {
    describing = null;
    // The server tidies the spaces, and may so end at the words that it had.
    if (succeeded && $("words").value === fields.description) $("words").value = $("words").defaultValue;
    drawUnsent();
    return succeeded;
  }));
}

// A drag sends only its latest position, however many it passes through, and is one step to undo.
function balance(shift, continues = false) {
  $("balance").value = shift;
  $("shift").textContent = signed($("balance").valueAsNumber, 1);
  const isQueued = continues && wantedShift !== null;
  if (!isQueued) wantedShift = { continues };
  const wanted = Object.assign(wantedShift, { shift: $("balance").valueAsNumber });
  if (isQueued) return;
  send("shift", () => {
    if (wantedShift === wanted) wantedShift = null;
    return wanted;
  });
}

async function poll() {
  const progress = await fetch("api/progress").then((reply) => reply.json(), () => null);
  if (!progress) goOffline(false);
  else if (state && !isOffline) panels.drawStatus({ ...state, progress });
  if (progress && !waiting && needsRanking(progress)) await send("view", {}, { unasked: true });
  setTimeout(poll, POLL_MS);
}

function needsRanking({ busy, revision }) {
  if (isOffline || revision !== state?.progress.revision) return true;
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

async function save() {
  if (!(await describe()) || !state?.unsaved || $("save").textContent !== "Save") return;
  whileShowing($("save"), "Saving…", send("save"));
}

$("add").onsubmit = async (event) => {
  event.preventDefault();
  $("add-button").disabled = true;
  const fields = { name: $("name").value, description: $("description").value };
  const request = send("add", fields, { relists: true });
  if (await whileShowing($("add-button"), "Making it…", request)) {
    $("add").reset();
    document.activeElement.blur();
  }
  $("add-button").disabled = false;
};
$("reword").onsubmit = async (event) => {
  event.preventDefault();
  if (await describe()) document.activeElement.blur();
};
$("words").oninput = drawUnsent;
$("words").onchange = describe;
$("words").onkeydown = (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault();
  $("reword").requestSubmit();
};
$("remove").onclick = () => send("remove", { name: focus.name });
onSingleClick($("yes"), () => answer(true));
onSingleClick($("no"), () => answer(false));
onSingleClick($("skip"), () => answer(null));
$("bring").onclick = () => send("bring");
$("stuck-describe").onclick = () => $("words").focus();
$("stuck-find").onclick = () => $("find").focus();
$("photo").onclick = $("stuck-photo").onclick = () => $("files").click();
$("files").onchange = () => {
  addPhotos($("files").files);
  $("files").value = "";
};
document.ondragover = (event) => {
  if (event.dataTransfer.types.includes("Files")) event.preventDefault();
};
document.ondrop = (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  if (state?.modality !== "image") toast("This model reads texts. Type an example into the search field.", true);
  else if (state.current) addPhotos(event.dataTransfer.files);
  else toast("Add the class first, and then drop its photo.", true);
};
$("find").oninput = () => list({ query: $("find").value.trim() });
$("typed").onclick = async () => {
  if (!(await send("mark", { name: focus.name, right: true, text: $("find").value }))) return;
  $("find").value = "";
  list({ query: "" });
};
$("undo").onclick = undo;
$("save").onclick = save;
$("help").onclick = () => $("keys").showModal();
$("balance").oninput = () => {
  balance($("balance").value, isDragging);
  isDragging = true;
};
$("balance").onchange = $("balance").onpointerdown = () => {
  isDragging = false;
};
$("reset").onclick = () => balance(0);
$("loser").onclick = () => list({ loser: null });
$("back").onclick = () => list({ start: focus.start - MOST_LISTED, limit: MOST_LISTED });
$("more").onclick = async () => {
  const { start, limit } = focus;
  if (limit < MOST_LISTED) return list({ start, limit: Math.min(3 * limit, MOST_LISTED) });
  await list({ start: start + limit, limit });
  $("tabs").scrollIntoView();
};
for (const button of $("tabs").querySelectorAll("[data-tab]")) {
  button.onclick = () => list({ tab: button.dataset.tab, loser: null });
}
for (const dialog of document.querySelectorAll("dialog")) {
  dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());
}

function shortcut({ key, ctrlKey, metaKey, altKey, shiftKey, target }) {
  const letter = key.toLowerCase();
  const isTyping = target.matches("textarea, input:not([type=range])");
  if ((ctrlKey || metaKey) && !altKey) {
    return shiftKey ? null : { s: save, z: isTyping ? null : undo }[letter];
  }
  if (key === "Escape") {
    return () => {
      target.blur();
      $("question").scrollIntoView({ block: "nearest" });
    };
  }
  if (isTyping || (altKey && !"[]".includes(key))) return null;
  if (key === "?") return $("help").onclick;
  if (!state?.current) return null;
  if (key.startsWith("Arrow")) return target === $("balance") ? null : () => moveFocus(key);

  const card = focusedCard();
  const shown = card ?? state.current.offered[0];
  const nudge = (sign) => () => balance($("balance").valueAsNumber + (sign * $("balance").max) / 25);
  const judge = (right) => () => (card ? isInSight(target) && mark(card.key, right) : answer(right));
  return {
    y: judge(true),
    n: judge(false),
    s: () => (card ? moveFocus("ArrowRight") : answer(null)),
    backspace: card && card.right !== null && (() => mark(card.key, null)),
    " ": shown && !target.matches("button") && (() => enlarge(shown)),
    "[": nudge(-1),
    "]": nudge(+1),
    a: () => $("name").focus(),
    "/": () => $("find").focus(),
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
