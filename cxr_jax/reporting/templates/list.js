// The list of studies, with its search, filters and order. It draws one page of rows at a time.
// The part of the address after # holds the filters and the open study, so a reload returns to them.

const PAGE_ROWS = 100;
const plain = (text) => text.normalize().toLowerCase().trim();

class StudyList {
  // A page gives `open(study)`, which shows a study, or none if none is left. It may give:
  //   report(study)      the report in view
  //   tags(study)        further tags for a row, each as [kind, text]
  // and, if it has filters:
  //   searchable(study)  further texts to search
  //   kinds              the choices of "Show", each as [its title, whether (study, finding) is of it]
  //   orders             further choices of "Sort by": for each title, a study's rank
  //   isPlain()          whether to list every study, in the order given
  constructor(studies, page) {
    Object.assign(this, { studies, found: [], first: 0, rows: new Map(), form: $("filters") });
    this.page = { report: (study) => study.reports[0], tags: () => [], ...page };
    $("rows").addEventListener("keydown", (event) => {
      const by = { ArrowUp: -1, ArrowDown: 1, PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity }[event.key];
      if (!by || event.altKey || event.metaKey) return;
      event.preventDefault();
      this.step(by);
    });
    onClick("earlier", () => this.draw(this.first - PAGE_ROWS));
    onClick("later", () => this.draw(this.first + PAGE_ROWS));
    onClick("previous", () => this.step(-1));
    onClick("next", () => this.step(1));
    if (this.form) this.offerFilters();
  }

  offerFilters() {
    const { finding, kind, order, answer } = this.form.elements;
    finding.append(...DATA.names.map((name) => new Option(title(name), name)));
    kind.append(...Object.entries(this.page.kinds).map(([value, [text]]) => new Option(text, value)));
    const gauged = DATA.names.filter((name) => this.studies.some((study) => chanceOf(study, name) >= 0));
    order.append(new Option("Most urgent", ""), ...["As given", ...Object.keys(this.page.orders ?? {})].map((text) => new Option(text)));
    order.append(...gauged.map((name) => new Option(`Probability of ${words(name)}`, name)));
    for (const { value, parentElement: label } of answer) {
      const total = this.studies.filter((study) => !value || answerOf(study) === value).length;
      fill(label.querySelector("b"), count(total));
      label.hidden = !total && !this.studies.some((study) => study.acute);
    }
    $("counts").hidden = !this.studies.some(answerOf);
    document.addEventListener("input", ({ target }) => target.form === this.form && this.filter({}));
    onClick("clear", () => this.filter({ search: "", answer: "", finding: "", kind: "" }));
    this.form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.rows.get(this.current)?.click(); // Enter leaves the search for the study that it found
      $("study-id").focus({ preventScroll: true });
    });
    window.addEventListener("hashchange", () => this.restore());
  }

  get filters() {
    return this.form ? Object.fromEntries(new FormData(this.form)) : {};
  }

  set filters(values) {
    for (const [name, value] of Object.entries(values)) {
      const control = this.form.elements[name];
      control.value = value;
      if (control.selectedIndex < 0) control.selectedIndex = 0;
    }
  }

  // Sets these filters. The open study stays open if they leave it.
  filter(values) {
    this.filters = values;
    this.relist();
    const sought = this.found.find((study) => plain(study.id) === plain(this.filters.search));
    this.select(sought ?? (this.found.includes(this.current) ? this.current : this.found[0]));
    this.remember();
  }

  remember() {
    const values = Object.entries({ study: this.current?.id, ...this.filters }).filter(([, value]) => value);
    if (this.form) history.replaceState(null, "", `#${new URLSearchParams(values)}`);
  }

  // Shows what the address holds. If its study is not here, no other takes that one's place.
  restore() {
    const wanted = new URLSearchParams(location.hash.slice(1));
    this.filters = Object.fromEntries(Object.keys(this.filters).map((name) => [name, wanted.get(name) ?? ""]));
    const study = this.studies.find(({ id }) => id === wanted.get("study"));
    this.relist(study);
    this.select(wanted.has("study") ? study : this.found[0]);
    if (wanted.has("study") && !study) fill($("filtered"), `The study ${wanted.get("study")} is not on this page. Choose another.`);
  }

  // Returns the studies that the search and the filters leave, and `kept` too, in the chosen order.
  matches(kept) {
    fill($("filtered"));
    $("clear").hidden = true;
    if (!this.form || this.page.isPlain?.()) return this.studies;
    const { search, answer, finding, kind, order } = this.filters;
    const terms = plain(search).split(/\s+/).filter(Boolean);
    const sought = new Set(this.studies.filter((study) => !terms.length || this.has(study, terms)));
    const isLeft = (study) => (!answer || answerOf(study) === answer) && this.page.kinds[kind][1](study, finding);
    const found = this.studies.filter((study) => study === kept || (sought.has(study) && isLeft(study)));
    const hidden = terms.length ? [...sought].filter((study) => !isLeft(study)).length : 0;
    const blind = this.studies.filter((study) => study.not_assessed.includes(finding)).length;
    fill($("filtered"),
      blind > 0 && `The model does not assess ${words(finding)} on ${count(blind)} of the studies. `,
      hidden > 0 && `The filters hide ${count(hidden)} of the search's matches.`);
    $("clear").hidden = !(search || answer || finding || kind);
    const rank = order ? (this.page.orders?.[order] ?? ((study) => -chanceOf(study, order))) : (study) => this.rank(study);
    return found.map((study) => [rank(study), study]).sort((a, b) => a[0] - b[0]).map((pair) => pair[1]);
  }

  // Ranks by the answer, then by the most urgent finding, then by the probability of any acute one.
  rank(study) {
    const [first] = foundIn(this.page.report(study));
    return 10 * Object.keys(ANSWERS).indexOf(answerOf(study)) - urgency(first) - (study.acute_probability ?? 0);
  }

  // The search reads what a study has, and never what its report denies.
  has(study, terms) {
    const report = this.page.report(study);
    const found = DATA.names.filter((name) => asserts(report, name));
    const texts = [study.id, study.files, study.cautions, found, found.map((name) => foundWords(report, name))];
    const text = plain([texts, this.page.searchable(study)].flat(Infinity).join("\n"));
    return terms.every((term) => text.includes(term));
  }

  relist(kept) {
    this.found = this.matches(kept);
    const [found, all] = [this.found.length, this.studies.length];
    fill($("count"), found < all && `${count(found)} of `, count(all), all === 1 ? " study" : " studies");
    this.draw(0);
  }

  draw(first) {
    this.first = first;
    this.rows = new Map(this.found.slice(first, first + PAGE_ROWS).map((study) => {
      const click = () => {
        if (study !== this.current) this.select(study);
        this.remember();
        this.reveal();
      };
      return [study, make("button", { class: "row", type: "button", click })];
    }));
    this.rows.forEach((_, study) => this.redraw(study));
    fill($("rows"), [...this.rows.values()].map((row) => make("li", {}, row)));
    $("rows").parentElement.scrollTop = 0;
    const later = this.found.length - first - this.rows.size;
    fill($("earlier"), `Show earlier: ${count(first)} above`).hidden = !first;
    fill($("later"), `Show later: ${count(later)} below`).hidden = !later;
    this.markCurrent();
  }

  redraw(study) {
    if (!this.rows.has(study)) return;
    const [report, answer, sorted] = [this.page.report(study), answerOf(study), this.form?.elements.order.value];
    const chance = chanceOf(study, sorted);
    const tags = [hasReport(study) && cautionsOf(study).length > 0 && ["warned", "Caution"], ...this.page.tags(study)];
    fill(this.rows.get(study),
      make("b", {}, study.id),
      answer && tag([`model ${answer}`, ANSWERS[answer][0]]),
      make("small", { class: "model" }, foundIn(report).map((name) => foundWords(report, name)).join(" · ")),
      DATA.names.includes(sorted) && make("small", { class: "model chance" }, `${title(sorted)}: ${chance < 0 ? "not assessed" : percent(chance)}`),
      make("span", { class: "tags" }, tags.filter(Boolean).map(tag)));
  }

  markCurrent() {
    const stop = this.rows.has(this.current) ? this.current : this.found[this.first];
    for (const [study, row] of this.rows) {
      row.ariaCurrent = study === this.current;
      row.tabIndex = study === stop ? 0 : -1;
    }
  }

  select(study) {
    this.current = study;
    const [index, hasFocus] = [this.found.indexOf(study), $("rows").contains(document.activeElement)];
    if (study && !this.rows.has(study)) this.draw(index - (index % PAGE_ROWS));
    this.markCurrent();
    $("previous").disabled = index <= 0;
    $("next").disabled = index === this.found.length - 1;
    const [row, box] = [this.rows.get(study), $("rows").parentElement];
    if (row) box.scrollTop = Math.min(row.offsetTop, Math.max(box.scrollTop, row.offsetTop + row.offsetHeight - box.clientHeight));
    if (hasFocus) row?.focus({ preventScroll: true });
    this.page.open(study);
  }

  step(by) {
    const index = Math.min(Math.max(this.found.indexOf(this.current) + by, 0), this.found.length - 1);
    if (this.found[index] !== this.current) this.select(this.found[index]);
    this.remember();
  }

  // Scrolls to the top of the open study, unless that is in the upper third of the screen.
  reveal() {
    const { top } = $("study").getBoundingClientRect();
    if (top < 0 || top > innerHeight / 3) $("study").scrollIntoView();
  }
}
