// Helpers that build the page. Text only ever goes in as text.

const SVG = "http://www.w3.org/2000/svg";

export const $ = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function icon(name) {
  const [svg, use] = ["svg", "use"].map((tag) => document.createElementNS(SVG, tag));
  use.setAttribute("href", `#icon-${name}`);
  svg.setAttribute("aria-hidden", "true");
  svg.append(use);
  return svg;
}

// Gives a button an icon and a text. It changes nothing that is right already, as a click is lost
// if the element under it is replaced.
export function relabel(control, iconName, text) {
  if (control.dataset.icon === iconName && control.textContent === text) return;
  control.dataset.icon = iconName;
  control.replaceChildren(icon(iconName), text);
}

// A click often puts another button in its place, such as the next card's Delete, so a second is ignored.
export function button(iconName, text, onclick, className = "quiet") {
  const made = element("button", { type: "button", className, onclick: singleClick(onclick) });
  relabel(made, iconName, text);
  return made;
}

export function iconButton(iconName, name, onclick, className = "quiet") {
  return Object.assign(button(iconName, "", onclick, `${className} icon`), { ariaLabel: name, title: name });
}

// A live region reads out every change, even to the same text.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// Wraps a click handler so that it ignores the second half of a double click.
export function singleClick(handler) {
  return (event) => (event.detail > 1 ? event.preventDefault() : handler(event));
}

// Replaces a row of buttons. If one of them had the focus, the new first one takes it.
export function replaceButtons(row, ...buttons) {
  const hadFocus = row.contains(document.activeElement);
  row.replaceChildren(...buttons.filter(Boolean));
  if (hadFocus) row.querySelector("button")?.focus();
}

// Seconds as 1:05, or 2:01:05.
export function clock(seconds) {
  const whole = Math.floor(seconds);
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  const padded = (number) => String(number).padStart(2, "0");
  return `${hours ? `${hours}:${padded(minutes)}` : minutes}:${padded(whole % 60)}`;
}

export function duration(seconds) {
  return seconds < 60 ? `${seconds.toFixed(seconds < 10 ? 2 : 0)} s` : clock(seconds);
}
