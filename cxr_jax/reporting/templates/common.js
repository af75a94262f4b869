// Small helpers. Text only ever enters the page as text nodes, never as markup.

const $ = (id) => document.getElementById(id);
const DATA = JSON.parse($("data").textContent);

const bytes = (base64) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
const count = (number) => number.toLocaleString("en");
const title = (name) => DATA.titles[name] ?? name;
const words = (name) => title(name).replace(/^.(?![A-Z])/, (letter) => letter.toLowerCase()); // within a sentence
const urgency = (name) => DATA.urgency[name] ?? 0; // 2 for pneumothorax, 1 for any other acute finding

function percent(share) {
  if (share < 0.005) return "<1%";
  return share >= 0.995 ? ">99%" : `${Math.round(100 * share)}%`;
}

// Returns a probability and its threshold, with as many digits as it takes to tell them apart.
function percents(...shares) {
  const exact = (digits) => shares.map((share) => `${(100 * share).toFixed(digits)}%`);
  return [shares.map(percent), exact(1), exact(2)].find(([a, b]) => a !== b) ?? shares.map(percent);
}

// Makes an element. A function among its attributes listens to the event of that name.
function make(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  return fill(element, ...children);
}

function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

const tag = ([kind, text]) => make("span", { class: `tag ${kind}` }, text);
const onClick = (id, listener) => $(id)?.addEventListener("click", listener);

// A word that wraps with its sentence cannot be a real button, so it gets a button's keys here.
document.addEventListener("keydown", (event) => {
  if (!["Enter", " "].includes(event.key) || !event.target.matches("[role=button]")) return;
  event.preventDefault();
  event.target.click();
});

// Makes a text box for one study. Each opening gets a new one, since the browser ties its undo
// history and its memory of forms to the box, and either could carry text to another patient.
function textBox(attributes, value, save) {
  const input = () => box.isConnected && save(box.value);
  const box = make("textarea", { ...attributes, autocomplete: "off", spellcheck: false, input });
  box.value = value;
  return box;
}

// Makes a group one stop for Tab. Arrow keys, Home and End move within it.
function rove(group, selector) {
  const items = () => [...group.querySelectorAll(selector)];
  const rest = (at) => items().forEach((item) => (item.tabIndex = item === at ? 0 : -1));
  group.addEventListener("focusin", ({ target }) => target.matches(selector) && rest(target));
  group.addEventListener("keydown", (event) => {
    const at = items().indexOf(event.target);
    const place = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: items().length - 1 }[event.key];
    if (at < 0 || place === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    items()[place]?.focus();
  });
  rest(items()[0]);
}
