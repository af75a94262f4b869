// Shows a study's films, with zoom, brightness and contrast, and one map at a time laid over them.

const PALETTES = { evidence: bytes(DATA.palettes.evidence), attention: bytes(DATA.palettes.attention) };

class Viewer {
  constructor() {
    this.views = [];
    $("adjust").addEventListener("input", () => this.adjust());
    $("adjust").addEventListener("reset", () => setTimeout(() => $("adjust").dispatchEvent(new Event("input"))));
  }

  show(sources, whyNone) {
    this.views = sources.map((source, index) => this.view(source, index + 1));
    fill($("views"), sources.length ? this.views : make("p", { class: "missing" }, whyNone));
    $("tools").hidden = !sources.length;
    this.enlarge(this.views[0]);
  }

  view(src, number) {
    const load = () => view.style.setProperty("--ratio", image.naturalWidth / image.naturalHeight);
    const image = make("img", { src, load, alt: `X-ray, view ${number}`, draggable: false });
    // A zoomed view scrolls, so touch and arrow keys move it as they are. A mouse drags it.
    const pointermove = ({ pointerType, buttons, movementX, movementY }) =>
      pointerType === "mouse" && buttons === 1 && view.scrollBy(-movementX, -movementY);
    const click = () => view !== this.large && this.enlarge(view);
    const film = make("div", { class: "film" }, image, make("canvas", { "aria-hidden": true }));
    const view = make("div", { class: "view", tabindex: 0, pointermove, click }, film);
    return view;
  }

  // Shows one view large. The other is a button that swaps them.
  enlarge(large) {
    this.large = large;
    this.views.forEach((view) => (view.role = view === large ? null : "button"));
    $("adjust").elements.zoom.value = 1;
    this.adjust();
  }

  adjust() {
    const [{ zoom, brightness, contrast }, view] = [$("adjust").elements, this.large];
    if (!view) return;
    const x = (view.scrollLeft + view.clientWidth / 2) / view.scrollWidth;
    const y = (view.scrollTop + view.clientHeight / 2) / view.scrollHeight;
    $("views").style.setProperty("--zoom", zoom.value);
    $("views").style.setProperty("--tone-filter", `brightness(${brightness.value}) contrast(${contrast.value})`);
    $("views").classList.toggle("zoomed", zoom.value > 1);
    view.scrollTo(x * view.scrollWidth - view.clientWidth / 2, y * view.scrollHeight - view.clientHeight / 2);
  }

  // Lays the `index`th map of `heat` over the views, at a `strength` from 0 to 1. No map clears them.
  // It is smoothed here, since a printer would show a pixel for each cell as a square.
  lay(heat, index, palette, strength = 1) {
    const [views, height, width] = heat?.shape ?? [0, 0, 0];
    const levels = bytes(heat?.levels ?? "");
    this.views.forEach((view, number) => {
      const canvas = Object.assign(view.querySelector("canvas"), { width: 256, height: 256 }); // which clears it
      if (!heat) return;
      const [image, first] = [new ImageData(width, height), (index * views + number) * height * width];
      levels.subarray(first, first + height * width).forEach((level, cell) => {
        const colour = 4 * Math.round(strength * level);
        image.data.set(palette.subarray(colour, colour + 4), 4 * cell);
      });
      const cells = make("canvas", { width, height });
      cells.getContext("2d").putImageData(image, 0, 0);
      canvas.getContext("2d").drawImage(cells, 0, 0, canvas.width, canvas.height);
    });
  }
}
