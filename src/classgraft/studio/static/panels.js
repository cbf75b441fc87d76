// Draws everything but the ranking, from the server's last answer.

import {
  $, counted, el, likeness, lookCloser, number, percent, picture, refill, signed, sized, whole,
} from "./dom.js";
import { enlarge } from "./grid.js";

const PATIENCE = 4;

export function drawStatus({ progress, modality, folder }) {
  Object.assign($("progress"), { hidden: !progress.busy, max: progress.total, value: progress.done });
  const all = counted(progress.total, modality);
  const copies = progress.copies ? `, ${number(progress.copies)} of them repeats` : "";
  $("status-text").textContent =
    progress.done < progress.total ? `Read ${number(progress.done)} of ${all}` : `${all} in ${folder}${copies}`;
  $("failed").hidden = !progress.failed;
  $("failed").textContent = `${number(progress.failed)} skipped`;
  $("failed").onclick = async () => {
    const failures = await fetch("api/failures").then((reply) => reply.json());
    lookCloser(
      el("h2", {}, `${counted(failures.length, modality)} could not be read`),
      el("p", { className: "small lines" }, failures.join("\n")),
    );
  };
  const task = progress.tasks.at(-1);
  const once = task?.startsWith("Downloading") ? " This happens once, and may take minutes. The terminal shows how far it is." : "";
  $("task").hidden = !task;
  $("task").textContent = task ? `${task}…${once}` : "";
  trouble(progress.error && `Reading the folder stopped. ${progress.error}`);
}

export function trouble(message) {
  $("trouble").hidden = !message;
  $("trouble").textContent = message ?? "";
}

export function drawHeader({ unsaved, undo, destination, known, waiting }) {
  $("unsaved").textContent = unsaved ? counted(unsaved, "unsaved change") : "";
  $("unsaved").title = "They are kept even if the studio stops.";
  $("undo").disabled = !unsaved;
  $("undo").title = undo ? `Undo ${undo} (U)` : "";
  $("save").title = `Save to ${destination} (Ctrl+S)`;
  $("known").textContent = number(known);
  $("waiting").hidden = !waiting;
  if (waiting) {
    const { changes, model, folder } = waiting;
    $("waiting-text").textContent = `You left ${counted(changes, "unsaved change")} on ${model} with ${folder}.`;
  }
}

export function drawClasses({ classes, current }, choose) {
  const button = (name) =>
    el("button", { dir: "auto", title: name, ariaCurrent: name === current.class, onclick: () => choose(name) }, name);
  refill($("classes"), classes.map(button));
}

export function drawRecipe(current) {
  const largest = Math.abs(current.terms[0]?.weight ?? 1);
  const line = ({ class: name, weight }) => {
    const bar = el("i", { className: weight < 0 ? "minus" : "plus" });
    return el(
      "div",
      {},
      el("b", {}, signed(weight, 2)),
      el("span", { dir: "auto" }, name),
      el("span", { className: "track" }, sized(bar, Math.abs(weight) / largest)),
    );
  };
  $("formula").replaceChildren(...current.terms.map(line));
  $("formula").title = current.formula;
  $("shares").textContent = current.shares;
  $("reliability").textContent = current.reliability.toFixed(2);
  sized($("reliability-bar"), current.reliability).className = current.advice ? "weak" : "";
  $("advice").hidden = !current.advice;
  $("advice").textContent =
    current.unrelated && !current.examples
      ? "No known class resembles it. Mark a few right ones to teach it."
      : "Expect a weak start. Each right mark helps.";
  // Words that are being typed stay until they are sent, or the class changes.
  const saved = current.description ?? "";
  if ($("words").dataset.name !== current.class || $("words").defaultValue !== saved) {
    $("words").dataset.name = current.class;
    $("words").value = $("words").defaultValue = saved;
  }
}

// Returns a promise where the question is a new one, which settles once it is whole on the page.
export function drawQuestion({ current, progress, modality }) {
  const [card, ...queue] = current.offered;
  $("question").classList.toggle("idle", !card);
  for (const id of ["yes", "no", "skip"]) $(id).disabled = !card;
  if (card) $("prompt").replaceChildren("Is this ", el("b", { dir: "auto" }, current.class), "?");
  else $("prompt").textContent = progress.busy ? `Waiting for ${modality}s…` : "Nothing left to ask";
  $("subject-facts").textContent = card
    ? `The model gives it ${percent(card.chance)}. Best known class: ${card.was}.`
    : "";
  $("subject").title = card?.label ?? "";
  $("subject").onclick = () => card && enlarge(card);
  $("queue").replaceChildren(...queue.map((next) => likeness(next)));
  const isStuck = current.wrong_in_a_row >= (current.examples ? 2 * PATIENCE : PATIENCE);
  $("stuck").hidden = !isStuck;
  $("stuck-text").textContent = `${current.wrong_in_a_row} wrong in a row. A description or one example will point the way.`;
  $("coming").hidden = isStuck || !queue.length;
  if ($("subject").dataset.key === (card?.key ?? "")) return null;
  $("subject").dataset.key = card?.key ?? "";
  $("subject").replaceChildren(...(card ? [likeness(card, true)] : []));
  return card && completed(card, $("subject").firstChild);
}

async function completed(card, element) {
  if (card.text === null) await element.decode().catch(() => null);
  else element.textContent = (await whole(card)).text;
}

export function drawTabs({ current, progress, modality }, focus, most) {
  for (const tab of $("tabs").querySelectorAll("[data-tab]")) {
    tab.ariaPressed = tab.dataset.tab === focus.tab;
  }
  $("tally").textContent = `${number(current.examples)} ✓ ${number(current.negatives)} ✕`;
  $("taken-count").textContent = number(current.taken);
  $("loser").hidden = focus.loser === null;
  $("loser").textContent = `from ${focus.loserName} ✕`;
  const finds = `Find by ${modality === "image" ? "file name" : "text, or type an example"}`;
  Object.assign($("find"), { placeholder: finds, ariaLabel: finds });
  $("typed").hidden = modality !== "text" || !focus.query;
  const end = focus.start + current.listed.length;
  const isPart = focus.start > 0 || end < current.listed_total;
  const elsewhere = current.examples + current.negatives - current.listed_total;
  $("extent").textContent = isPart ? `${number(focus.start + 1)} to ${number(end)} of ${number(current.listed_total)}` : "";
  if (focus.tab === "marked" && !focus.query && elsewhere > 0 && !progress.busy) {
    $("extent").append(` ${counted(elsewhere, "mark")} outside this folder.`);
  }
  $("back").hidden = !focus.start;
  $("more").hidden = end >= current.listed_total;
  $("more").textContent = focus.limit < most ? "Show more" : `Next ${most}`;
  $("nothing").hidden = current.listed.length > 0;
  $("nothing").textContent = focus.query ? `Nothing here holds “${focus.query}”.` : {
    best: progress.busy ? "Matches appear as the folder is read." : `No ${modality} could be read.`,
    marked: "Nothing in this folder is marked yet. Answer the question above, or mark a match.",
    taken: "Nothing is taken. Mark a few right ones, or raise the shift.",
  }[focus.tab];
}

export function drawBalance({ current, classes }, isMoving) {
  const { shift, reach, counts } = current.balance;
  if (!isMoving) {
    Object.assign($("balance"), { min: -reach, max: reach });
    $("balance").value = shift;
    $("shift").textContent = signed(shift, 1);
  }
  $("reset").hidden = shift === 0;
  $("balance-scope").hidden = classes.length < 2;

  // On a root scale, the first few inputs show beside the thousands at the far end.
  const height = (count) => 40 - 39 * Math.sqrt(count / Math.max(counts.at(-1), 1));
  const points = counts.map((count, stop) => [(100 * stop) / (counts.length - 1), height(count)]);
  const now = 50 + (50 * shift) / reach;
  const area = (line) => `M0,40 ${line.join(" ")} V40Z`;
  $("curve-all").setAttribute("d", area(points));
  const passed = [...points.filter(([x]) => x < now), [now, height(current.taken)]];
  $("curve-taken").setAttribute("d", area(passed));
}

export function drawEstimate({ current, modality }) {
  const isKnown = current.finds !== null;
  $("estimate").hidden = current.method !== "propagation";
  // The estimate is too rough for a finer figure, or for a promise of all.
  $("finds").textContent = isKnown ? `about ${Math.min(10 * Math.round(10 * current.finds), 90)}%` : "";
  $("finds-note").textContent = isKnown
    ? `Of the ${modality}s of this class. A rough estimate, which cannot know of kinds unlike those that you marked right.`
    : "An estimate needs two right marks.";
}

export function drawLosers({ current, modality }, focus, choose) {
  $("taken-summary").textContent = current.taken
    ? `${counted(current.taken, modality)} now ${current.taken === 1 ? "goes" : "go"} to ${current.class}.`
    : `No ${modality} goes to ${current.class} yet.`;
  const button = (loser) =>
    el(
      "button",
      { ariaPressed: focus.loser === loser.row, onclick: () => choose(loser) },
      el("span", { className: "name", dir: "auto" }, loser.name),
      el("span", { className: "muted small" }, `${number(loser.lost)} of ${number(loser.had)}`),
      el("span", { className: "meter" }, sized(el("span"), loser.lost / loser.had)),
      modality === "image" &&
        el("span", { className: "thumbs" }, ...loser.keys.map((key) => picture(key))),
    );
  refill($("losers"), current.losers.map(button));
}
