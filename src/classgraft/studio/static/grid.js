// The ranking. Cards are kept from one ranking to the next, and glide to their new places.

import { $, el, likeness, lookCloser, number, onSingleClick, percent, whole } from "./dom.js";

const grid = $("grid");
const cardOf = new WeakMap();
const stillness = matchMedia("(prefers-reduced-motion: reduce)");

export const focusedCard = () => cardOf.get(document.activeElement.closest("#grid > li"));
export const isInUse = () => grid.matches(":hover, :focus-within");
export const listedKeys = () => [...grid.children].map((item) => item.dataset.key);

export async function enlarge(card) {
  lookCloser(likeness(await whole(card), true), el("p", { className: "muted small" }, card.label));
}

export function moveFocus(key) {
  const items = [...grid.children];
  const place = items.indexOf(document.activeElement.closest("#grid > li"));
  const columns = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[key];
  if (place < 0) items[0]?.focus();
  else if (key === "ArrowUp" && place < columns) document.activeElement.blur();
  else items[place + step]?.focus();
}

export function drawGrid(cards, mark) {
  const before = new Map([...grid.children].map((item) => [item.dataset.key, item]));
  const boxes = new Map([...grid.children].map((item) => [item, item.getBoundingClientRect()]));
  const focused = document.activeElement.closest("#grid > li");
  const place = [...grid.children].indexOf(focused);
  const verdict = cardOf.get(focused)?.right;

  const items = cards.map((card) => update(before.get(card.key) ?? create(card, mark), card));
  const isSame = items.length === before.size && items.every((item, at) => item === grid.children[at]);
  if (!isSame) grid.replaceChildren(...items);
  items.forEach((item, index) => (item.tabIndex = index ? -1 : 0));

  if (focused) {
    // After a mark, the keyboard moves on to the next card that has none.
    const stays = focused.isConnected && [verdict, null].includes(cardOf.get(focused).right);
    const next = items.slice(place).find((item) => cardOf.get(item).right === null);
    const target = stays ? focused : (next ?? items[Math.min(place, items.length - 1)]);
    target?.focus({ preventScroll: stays });
  }
  if (!stillness.matches) glide(items, boxes);
}

function create(card, mark) {
  const item = el("li");
  item.dataset.key = card.key;
  const button = (right, sign, className, title) => {
    const toggle = () => mark(card.key, cardOf.get(item).right === right ? null : right);
    return onSingleClick(el("button", { className, title, ariaLabel: title, tabIndex: -1 }, sign), toggle);
  };
  item.append(
    el("div", { className: "face", onclick: () => enlarge(card) }, likeness(card)),
    el("span", { className: "tag" }),
    el(
      "footer",
      {},
      el("span", { className: "chance" }),
      el("span", { className: "copies", title: "Copies in the folder" }),
      button(true, "✓", "right", "Right"),
      button(false, "✕", "wrong", "Wrong"),
    ),
  );
  // A click must not take the keyboard away from the question.
  item.onmousedown = (event) => event.preventDefault();
  return item;
}

function update(item, card) {
  cardOf.set(item, card);
  item.className = { true: "is-right", false: "is-wrong", null: "" }[card.right];
  item.title = `${card.label}\nBest known class: ${card.was}`.trim();
  item.querySelector(".chance").textContent = percent(card.chance);
  item.querySelector(".copies").textContent = card.copies > 1 ? `×${number(card.copies)}` : "";
  item.querySelector(".tag").textContent = card.example_of ?? "";
  item.querySelector(".right").ariaPressed = card.right === true;
  item.querySelector(".wrong").ariaPressed = card.right === false;
  return item;
}

function glide(items, boxes) {
  const moves = items.map((item) => [item, boxes.get(item), item.getBoundingClientRect()]);
  for (const [item, from, to] of moves) {
    const start = from
      ? { translate: `${from.left - to.left}px ${from.top - to.top}px` }
      : { opacity: 0 };
    item.animate([{ ...start, offset: 0 }], { duration: 220, easing: "ease-out" });
  }
}
