// The one view of a study, on all three pages: its cautions, its film, the answer and the report.
// See pages.py for what a study holds.

// For each answer: its tag, its headline, and what it means. The most urgent comes first.
const ANSWERS = {
  yes: ["Acute", "Acute finding", "It may need action."],
  uncertain: ["Uncertain", "Uncertain", "Nothing acute is stated, but it is not cleared."],
  withheld: ["Withheld", "No report", "The model did not read this study."],
  refused: ["Refused", "No report", "Nothing could be read."],
  "": [],
  no: ["Cleared", "No acute finding", "The model clears this study. It does miss some findings."],
};
const STATUSES = {
  corrected: "Corrected: the film was set right before it was read, and is shown as it was read.",
  withheld: "Withheld: this study has no report.",
  refused: "Refused.",
};
// A finding's states, in the order of the table.
const STATES = {
  stated: "stated", suspected: "suspected", included: "stated under another name", indeterminate: "not ruled out",
  denied: "denied", unreported: "not reported", unassessed: "not assessed",
};

const hasReport = (study) => !["withheld", "refused"].includes(study.status);
const answerOf = (study) => (hasReport(study) ? study.acute : study.status);
const cautionsOf = (study) => [STATUSES[study.status], ...study.cautions].filter(Boolean);
const chanceOf = (study, name) => (study.not_assessed.includes(name) ? -1 : (study.probabilities[name] ?? -1));
const asserts = (report, name) => ["stated", "suspected", "included"].includes(report.states[name]);
const textOf = (passage, start, end) => [...passage.text].slice(start, end).join(""); // Python counts code points

function stateOf(study, report, name) {
  const isAssessed = hasReport(study) && !study.not_assessed.includes(name) && DATA.names.includes(name);
  return asserts(report, name) || isAssessed ? (report.states[name] ?? "unreported") : "unassessed";
}

// Returns what a report found, the most urgent first, with one name for each lesion.
const foundIn = (report) => DATA.names.filter((name) => ["stated", "suspected"].includes(report.states[name]));
const foundWords = (report, name) => (report.states[name] === "suspected" ? `Possible ${words(name)}` : title(name));

// Returns the answer's headline and its meaning. What is only suspected is not called certain.
function headlineOf(study) {
  const [, headline, meaning] = ANSWERS[answerOf(study)];
  const isSure = Object.entries(study.reports[0].states).some(([name, state]) => urgency(name) && state === "stated");
  return [study.acute === "yes" && !isSure ? "Possible acute finding" : headline, meaning];
}

// A decoder may deny from habit what the model cannot assess, so this goes with any text that does not say so.
function unassessedLine(study, text) {
  if (!study.not_assessed.length || /not assessed/i.test(text)) return undefined;
  return `Not assessed: ${study.not_assessed.map(words).join("; ")}. The report rules none of these out.`;
}

class StudyView {
  // A page may give:
  //   report(study)               the report in view
  //   markOf(study, mention)      the class of a phrase of that report, if it is to be marked
  //   remark(study, name)         a tag for a finding's row in the table, as [kind, text]
  //   finding()                   the finding whose map to open, in a study that has it
  //   isBlind()                   whether to keep the model's maps out of sight
  constructor(page = {}) {
    this.page = { report: (study) => study.reports[0], ...page };
    this.viewer = new Viewer();
    rove($("words"), ".word");
    $("attention").addEventListener("toggle", ({ target }) => target.open || this.choose(this.finding));
    $("adjust").addEventListener("input", ({ target }) => (target.name ?? "maps") === "maps" && this.redraw());
    document.addEventListener("keydown", ({ key, target }) => {
      if (key === "Escape" && this.study && !target.matches("textarea, [type=search]")) this.choose(undefined);
    });
  }

  get report() {
    return this.page.report(this.study);
  }

  show(study, whyNoPictures) {
    this.study = study;
    $("study").hidden = !study;
    if (!study) return;
    this.viewer.show(study.pictures?.views ?? [], whyNoPictures);
    this.redraw();
  }

  // Draws all but the films, which keep their zoom, and opens the map of the study's own finding.
  redraw() {
    const { study, report } = this;
    const [answer, found] = [answerOf(study), foundIn(report)];
    const [headline, meaning] = headlineOf(study);
    fill($("study-id"), study.id);
    fill($("paths"), study.files?.join(" + "));
    fill($("cautions"), cautionsOf(study).map((text) => make("li", {}, text)));
    fill($("answer"), answer && make("p", { class: `answer ${answer}` }, make("b", {}, headline), make("small", {}, meaning)));
    fill($("report"), hasReport(study) && this.reading(found));
    const mapped = [...found, ...DATA.names.filter((name) => report.states[name] === "indeterminate")].filter((name) => this.evidence(name));
    const plainFilm = make("button", { type: "button", "data-map": "", click: () => this.choose(undefined) }, "Plain film");
    fill($("maps"), mapped.length > 0 && [plainFilm, mapped.map((name) => this.mapButton(name))]);
    this.drawTable();
    const spoken = (report.from_decoder && this.fitting(study.pictures?.attention)?.words) || [];
    $("attention").hidden = !spoken.length;
    fill($("words"), spoken.map((word, index) => this.word(word, index)));
    const wanted = this.page.finding?.();
    this.choose([asserts(report, wanted) && wanted, ...found].find((name) => this.evidence(name)));
  }

  reading(found) {
    const { study, report } = this;
    const stated = ([, , names, status]) => status !== "absent" && names.find((name) => asserts(report, name));
    const markOf = (mention) => this.page.markOf?.(study, mention) ?? (stated(mention) && (urgency(stated(mention)) ? "acute" : "stated"));
    const [first, ...others] = report.sections.map(([start, end, heading], index) => [
      (heading || !index) && make("h4", {}, heading || "Report"),
      make("p", { class: index ? "prose" : "prose leading" }, this.prose(report, markOf, start, end)),
    ]);
    const unassessed = unassessedLine(study, report.text);
    return [
      first ?? make("p", { class: "note" }, "The report is empty."),
      // A decoder's text may bury its findings among denials.
      report.from_decoder && make("p", { class: "tags" }, found.map((name) => tag([urgency(name) ? "yes" : "", foundWords(report, name)]))),
      others,
      report.unsupported?.length > 0 && make("p", { class: "note" }, make("mark", { class: "unsupported" }, "Marked"), ` ${DATA.unsupported}`),
      unassessed && make("p", { class: "note" }, unassessed),
    ];
  }

  // Returns a stretch of a passage, in which a finding's words open its map.
  prose(passage, markOf, from = 0, to = Infinity) {
    const weave = (from, to, spans, wrap, between) => {
      const parts = [];
      for (const span of spans) {
        if (span[0] < from || span[1] > to) continue;
        parts.push(between(from, span[0]), wrap(span));
        from = span[1];
      }
      return [...parts, between(from, to)];
    };
    const phrase = (mention) => {
      const [[start, end, [name], status], kind] = [mention, markOf(mention)];
      const text = kind ? make("mark", { class: kind }, textOf(passage, start, end)) : textOf(passage, start, end);
      if (status === "absent" || !this.evidence(name)) return text;
      return make("span", { role: "button", tabindex: 0, ...this.opensMap(name) }, text);
    };
    const phrases = (start, end) => weave(start, end, passage.mentions, phrase, (a, b) => textOf(passage, a, b));
    const unsupported = ([start, end]) => make("mark", { class: "unsupported" }, phrases(start, end));
    const within = (passage.unsupported ?? []).map(([start, end]) => [Math.max(start, from), Math.min(end, to)]);
    return weave(from, to, within.filter(([start, end]) => start < end), unsupported, phrases);
  }

  drawTable() {
    const { study, report } = this;
    const isGauged = DATA.names.some((name) => chanceOf(study, name) >= 0);
    const place = (name) => Object.keys(STATES).indexOf(stateOf(study, report, name));
    const names = [...new Set([...DATA.names, ...study.not_assessed])].sort((a, b) => place(a) - place(b));
    fill($("findings"),
      make("thead", {}, make("tr", {}, ["Finding", "Report", isGauged && "Probability"].map((text) => text && make("th", { scope: "col" }, text)))),
      make("tbody", {}, names.map((name) => this.row(name, isGauged))));
    fill($("scale"), study.acute && `The probability of any acute finding is ${percent(study.acute_probability)}. `,
      isGauged && "Each finding has its own threshold. One that is not reported is not thereby ruled out.");
    $("table").hidden = !hasReport(study);
  }

  // Returns a finding's row. Where its state and its probability may seem to disagree, the row says why.
  row(name, isGauged) {
    const { study, report } = this;
    const [state, chance, threshold] = [stateOf(study, report, name), chanceOf(study, name), study.thresholds[name]];
    const disagrees = chance >= 0 && threshold !== undefined && state !== "included" && chance > threshold !== asserts(report, name);
    const why = disagrees
      ? (report.from_decoder ? "the classifier disagrees" : "another finding decides it")
      : state === "indeterminate" && "only a cleared study rules it out";
    const isShown = chance >= 0 && state !== "included" && (report.from_decoder || !disagrees);
    const [shown, limit] = threshold === undefined ? [percent(chance)] : percents(chance, threshold);
    const remark = this.page.remark?.(study, name);
    return make("tr", { "data-name": name },
      make("th", { scope: "row" }, this.mapButton(name)),
      make("td", {}, make("span", { class: "state" }, STATES[state]), why && make("small", {}, why), remark && tag(remark)),
      isGauged && make("td", {}, isShown && [shown, limit && make("small", {}, threshold < 1 ? `reported above ${limit}` : "never reported")]));
  }

  opensMap(name) {
    return { "data-map": name, click: () => this.choose(this.finding === name ? undefined : name) };
  }

  mapButton(name) {
    return this.evidence(name) ? make("button", { type: "button", ...this.opensMap(name) }, title(name)) : title(name);
  }

  word(word, index) {
    const look = () => {
      this.press((each) => each === button);
      this.viewer.lay(this.study.pictures.attention, index, PALETTES.attention);
      fill($("caption"), make("b", {}, "Where the decoder looked"), ` for “${word.trim()}”. This is not evidence.`);
    };
    const attributes = { class: "word", role: "button", tabindex: index ? -1 : 0, focus: look, click: look, mouseover: look };
    const button = make("span", attributes, word.trim());
    return [word.startsWith(" ") && " ", button];
  }

  // A map fits only if the page has every view that the model saw.
  fitting(heat) {
    return heat?.shape?.[0] === this.study.pictures?.views.length ? heat : undefined;
  }

  // A map that is not known to locate its finding is shown only to a reader who asks.
  evidence(name) {
    const shown = this.page.isBlind?.() ? "none" : $("adjust").elements.maps.value;
    const isShown = shown === "all" || (shown === "located" && this.study.located.includes(name));
    return isShown ? this.fitting(this.study.pictures?.evidence[name]) : undefined;
  }

  // Lays a finding's map over the film, or with no finding shows the plain film.
  choose(name) {
    const [{ probabilities, thresholds, located }, heat] = [this.study, this.evidence(name)];
    this.finding = name;
    this.press((each) => each.dataset.map === (heat ? name : ""));
    // Each map is scaled to its own peak, so that of an unlikely finding must be toned down.
    const isFaint = probabilities[name] <= thresholds[name] && !asserts(this.report, name);
    this.viewer.lay(heat, 0, PALETTES.evidence, isFaint ? (0.5 * probabilities[name]) / thresholds[name] : 1);
    fill($("caption"), heat && [
      make("b", {}, `Map of ${words(name)}. `),
      isFaint && "It is faint, since the finding is below its threshold. ",
      located.includes(name) ? make("span", {}, "A rough guide, not an outline.") : "It is not known to show where the finding is.",
    ]);
  }

  press(isPressed) {
    for (const each of $("study").querySelectorAll("[data-map], .word")) each.ariaPressed = !!isPressed(each);
  }
}
