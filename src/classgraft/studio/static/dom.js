// Building elements. Text goes in as text nodes only, so a name can never become markup.

export const $ = (id) => document.getElementById(id);

export function el(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter((child) => child !== null && child !== false));
  return element;
}

export function sized(element, share) {
  element.style.width = `${100 * share}%`;
  return element;
}

// Like replaceChildren, but the keyboard stays on the child in the same place.
export function refill(parent, children) {
  const place = [...parent.children].indexOf(document.activeElement);
  parent.replaceChildren(...children);
  children[place]?.focus({ preventScroll: true });
}

export const number = (value) => value.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const signed = (value, digits) => (value < 0 ? "−" : "+") + Math.abs(value).toFixed(digits);
export const percent = (chance) => (chance < 0.005 ? "<1%" : `${Math.round(100 * chance)}%`);

export function picture(key, label = "", large = false) {
  const src = `pictures/${key}${large ? "?large" : ""}`;
  return el("img", { src, alt: label, draggable: false });
}

export function likeness(card, large = false) {
  return card.text === null ? picture(card.key, card.label, large) : el("q", { dir: "auto" }, card.text);
}

// A card holds the start of a long text.
export async function whole(card) {
  if (!card.text?.endsWith("…")) return card;
  const text = await fetch(`texts/${card.key}`).then((reply) => reply.json(), () => null);
  return { ...card, text: text ?? card.text };
}

// Whether most of an input is on screen. If not, this scrolls to it.
export function isInSight(element) {
  const box = element.getBoundingClientRect();
  const top = $("top").getBoundingClientRect().bottom;
  const shown = Math.min(box.bottom, innerHeight) - Math.max(box.top, top);
  const isShown = shown > Math.min(box.height, innerHeight - top) / 2;
  if (!isShown) element.scrollIntoView({ block: "nearest" });
  return isShown && [...element.querySelectorAll("img")].every((image) => image.complete);
}

// The second click of a double click, or Space after a click, would land on the next input.
export function onSingleClick(button, act) {
  button.onmousedown = (event) => event.preventDefault();
  button.onclick = (event) => event.detail < 2 && act();
  return button;
}

let toastTimer;

export function toast(message, isError = false) {
  $("toast").textContent = message;
  $("toast").className = isError ? "shown error" : "shown";
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => $("toast").classList.remove("shown"), isError ? 9000 : 3500);
}

export function confirmed(question) {
  $("confirm-text").textContent = question;
  $("confirm").returnValue = "";
  $("confirm").showModal();
  return new Promise((resolve) => ($("confirm").onclose = () => resolve($("confirm").returnValue === "yes")));
}

export function lookCloser(...content) {
  $("closer-body").replaceChildren(...content);
  $("closer").showModal();
}
