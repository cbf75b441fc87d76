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
  return card.text === null ? picture(card.key, card.label, large) : el("q", {}, card.text);
}

let toastTimer;

export function toast(message, isError = false) {
  $("toast").textContent = message;
  $("toast").className = isError ? "shown error" : "shown";
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => $("toast").classList.remove("shown"), isError ? 9000 : 3500);
}

export function lookCloser(...content) {
  $("closer-body").replaceChildren(...content);
  $("closer").showModal();
}
