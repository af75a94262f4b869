// A run's page: each test study's report, against its truth.

const ERRORS = ["missed", "invented"]; // a phrase with both takes the first
const inView = (study) => study.reports[$("style")?.value || 0];
const isScored = (study, name) => name in study.truth;

function outcome(study, name) {
  if (!isScored(study, name)) return undefined;
  if (study.truth[name]) return asserts(inView(study), name) ? "matched" : "missed";
  return asserts(inView(study), name) ? "invented" : undefined;
}

const worst = (study, names) => ERRORS.find((kind) => names.some((name) => outcome(study, name) === kind));
const claimsOf = (passage) => passage.mentions.filter(([, , , status]) => status !== "absent");

// Returns the findings that the true report asserts, that are not scored, and that the model does not state.
function unfound(study) {
  const said = claimsOf(inView(study)).flatMap(([, , names]) => names);
  const isOutside = (names) => !names.some((name) => isScored(study, name) || said.includes(name));
  return [...new Set(claimsOf(study.reference).map(([, , names]) => names).filter(isOutside).map(([name]) => name))];
}

function outcomeTags(study, kinds) {
  const tagOf = (kind, name) => [kind === "missed" && urgency(name) ? "missed yes" : kind, `${kind}: ${words(name)}`];
  return kinds.flatMap((kind) => DATA.names.filter((name) => outcome(study, name) === kind).map((name) => tagOf(kind, name)));
}

// Marks what the generated report invents, and what it wrongly denies as missed.
function markOf(study, [, , names, status]) {
  if (status !== "absent") return worst(study, names.filter((name) => asserts(inView(study), name)));
  return names.some((name) => outcome(study, name) === "missed" || unfound(study).includes(name)) && "missed";
}

function open(study) {
  view.show(study, "The page does not hold this study's images. It keeps those of 800 studies at most, if it was drawn with the data.");
  if (!study) return;
  const [{ reference }, { rouge_l, example }, missing] = [study, inView(study), unfound(study)];
  const markTrue = ([, , names, status]) => status !== "absent" && (worst(study, names.filter((name) => study.truth[name])) ?? "stated");
  const claimed = new Set(claimsOf(reference).flatMap(([, , names]) => names));
  const unlabelled = [...claimed].filter((name) => study.truth[name] === false);
  const tags = outcomeTags(study, [...ERRORS, "matched"]).map(tag);
  const note = (text) => make("p", { class: "note" }, text);
  fill($("truth"),
    make("h4", {}, "Against the truth"),
    make("p", { class: "tags" }, tags.length ? tags : make("small", {}, "None of the scored findings is true or stated.")),
    missing.length > 0 && make("p", { class: "caution" }, `The true report also has what is not scored, and was not found: ${missing.map(words).join("; ")}.`),
    reference.text && make("p", { class: "prose" }, view.prose(reference, markTrue)),
    unlabelled.length > 0 && note(`It speaks of ${unlabelled.map(words).join("; ")}, but the dataset's labels do not.`),
    rouge_l !== undefined && note([`ROUGE-L ${rouge_l.toFixed(2)}. `, example && `This is one of the ${example} examples of this style.`]));
}

// Returns the true findings, and the true report's sentences that deny nothing.
function searchable(study) {
  const sentences = study.reference.text.split(/(?<=\.)\s+/).filter((each) => !/\b(no|not|without|negative|clear|free)\b/i.test(each));
  const claims = claimsOf(study.reference).map(([, , names]) => names.map(title));
  return [DATA.names.filter((name) => study.truth[name]).map(title), claims, sentences];
}

const where = (text, test) => [text, (study, finding) => (finding ? [finding] : DATA.names).some((name) => test(study, name))];
const involves = (study, name) => !name || study.truth[name] || asserts(inView(study), name);
const remark = (study, name) => (isScored(study, name) ? outcome(study, name) && Array(2).fill(outcome(study, name)) : ["", "not scored"]);
const view = new StudyView({ report: inView, markOf, remark, finding: () => list.filters.finding });
const list = new StudyList(DATA.studies, {
  open,
  searchable,
  report: inView,
  tags: (study) => outcomeTags(study, ERRORS),
  kinds: {
    "": ["All", involves],
    true: where("True", (study, name) => study.truth[name]),
    stated: where("Stated", (study, name) => asserts(inView(study), name)),
    scored: where("Stated, where it is scored", (study, name) => isScored(study, name) && asserts(inView(study), name)),
    matched: where("Matched", (study, name) => outcome(study, name) === "matched"),
    missed: where("Missed", (study, name) => outcome(study, name) === "missed"),
    invented: where("Invented", (study, name) => outcome(study, name) === "invented"),
    indeterminate: where("Not ruled out", (study, name) => inView(study).states[name] === "indeterminate"),
    warned: ["With a caution", (study, name) => study.cautions.length > 0 && involves(study, name)],
    example: ["Examples", (study, name) => inView(study).example && involves(study, name)],
  },
  orders: DATA.studies.some((study) => study.reference.text) && {
    "ROUGE-L, worst first": (study) => inView(study).rouge_l ?? 2,
    "ROUGE-L, best first": (study) => -(inView(study).rouge_l ?? -1),
  },
});

document.querySelectorAll(".linked").forEach((table) => rove(table, "a"));
// A count's link sets the filters in the address, so Back returns to its table. Any other link only scrolls.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (!link) return;
  event.preventDefault();
  const section = $(link.hash.slice(1)) ?? $("studies");
  history.pushState(null, "", link.hash.includes("=") ? link.hash : location.href);
  list.restore();
  section.scrollIntoView();
  section.focus({ preventScroll: true });
});
list.restore();
if (location.hash.includes("=") && performance.getEntriesByType("navigation")[0]?.type === "navigate") $("studies").scrollIntoView();
