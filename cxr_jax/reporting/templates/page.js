"use strict";

const bytes = (base64) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
const palette = bytes(document.body.dataset.palette);

// Lays one view's heat over its X-ray, or takes it off when there are no levels.
function paint(view, levels) {
  const canvas = view.querySelector("canvas");
  const image = new ImageData(canvas.width, canvas.height);
  levels.forEach((level, cell) => image.data.set(palette.subarray(4 * level, 4 * level + 4), 4 * cell));
  canvas.getContext("2d").putImageData(image, 0, 0);

  const ring = view.querySelector(".peak");
  const peak = levels.indexOf(255);
  ring.hidden = peak < 0;
  ring.style.left = `${(100 * ((peak % canvas.width) + 0.5)) / canvas.width}%`;
  ring.style.top = `${(100 * (Math.floor(peak / canvas.width) + 0.5)) / canvas.height}%`;
}

for (const card of document.querySelectorAll(".case[data-heat]")) {
  const heat = bytes(card.dataset.heat); // words, views, rows, columns
  const words = [...card.querySelectorAll(".word")];
  const views = [...card.querySelectorAll(".view")];
  const cells = heat.length / words.length / views.length;

  const show = (word) => {
    const index = words.indexOf(word);
    words.forEach((other) => other.classList.toggle("shown", other === word));
    views.forEach((view, number) => {
      const start = (index * views.length + number) * cells;
      paint(view, index < 0 ? [] : heat.subarray(start, start + cells));
    });
  };

  // The overlay stays while the pointer crosses the gap between two words, or it would flicker.
  for (const word of words) {
    word.addEventListener("mouseenter", () => show(word));
    word.addEventListener("focus", () => show(word));
    word.addEventListener("blur", () => show(null));
  }
  card.querySelector(".generated").addEventListener("mouseleave", () => show(document.activeElement));
}
