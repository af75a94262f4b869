// `predict`'s page. It is a worklist, until a finding is chosen to label on every study in order.

// A finding that was labelled beside another model's report stays among them.
const NAMES = [...new Set([...DATA.names, ...DATA.studies.flatMap((study) => [...study.not_assessed, ...labelledIn(study)])])];
$("label").append(...NAMES.map((name) => new Option(title(name), name)));
const labelled = () => $("label").value; // the one finding that the keys label, or "" in the worklist
const undoable = []; // [study, finding, its label before], the latest last

function open(study) {
  document.body.classList.toggle("labelling", !!labelled());
  fill($("mode"), labelled() ? "Back to the worklist" : "Label studies");
  if (view.study?.script && view.study !== study) delete view.study.pictures; // or thousands would fill the memory
  const loads = study?.script && !study.pictures;
  view.show(study, loads ? "Loading the images…" : "This page was made with --no_pictures.");
  if (study) {
    const save = (note) => {
      marksOf(study).note = note;
      saveMarks(study);
      showMarks(study);
    };
    fill($("note-box"), textBox({ id: "note", rows: 2, "aria-label": "Your note" }, marksOf(study).note, save));
    $("noting").open = !!marksOf(study).note;
  }
  showMarks(study);
  if (!loads) return;
  const done = ({ target }) => {
    target.remove();
    if (study === list.current) view.show(study, `The images are in ${study.script}, which is not beside this page.`);
  };
  document.head.append(make("script", { src: study.script, load: done, error: done }));
}

// A study's script calls this. See pages.py.
function receivePictures(key, pictures) {
  if (list.current?.key === key) list.current.pictures = pictures;
}

function showMarks(study) {
  $("download").hidden = !DATA.studies.some(isMarked);
  $("undo").disabled = !undoable.length;
  const labels = DATA.studies.map((each) => labelOf(each, labelled())).filter((label) => LABELS.has(label));
  const tally = [...LABELS].map(([value, text]) => `${count(labels.filter((label) => label === value).length)} ${text}`);
  fill($("progress"), make("b", {}, `${count(labels.length)} of ${count(DATA.studies.length)} labelled`), `: ${tally.join(", ")}.`);
  list.redraw(study);
  if (!study || study !== list.current) return;
  const { note } = marksOf(study);
  if ($("note").value !== note) $("note").value = note;
  const said = labelledIn(study).map((name) => labelWords(study, name)).join("; ");
  fill($("printed-marks"), said && `Your labels: ${said}.\n`, note && `Your note: ${note}`);
  for (const button of $("labeller").querySelectorAll("[data-label]")) {
    button.ariaPressed = button.dataset.label === String(labelOf(study, labelled()));
  }
}

const labelWords = (study, name) => `${title(name)}: ${LABELS.get(labelOf(study, name))}`;

function setLabel(study, name, value) {
  marksOf(study).labels[name] = value;
  saveMarks(study);
  showMarks(study);
}

function label(value) {
  if (!labelled()) return;
  undoable.push([list.current, labelled(), labelOf(list.current, labelled())]);
  setLabel(list.current, labelled(), value);
  turn(1);
}

function undo() {
  if (!labelled() || !undoable.length) return;
  const [study, name, before] = undoable.pop();
  setLabel(study, name, before);
  startLabelling(name, study);
}

// Labels a finding from this study on, or from the first that lacks its label.
function startLabelling(name, study = DATA.studies.find((each) => labelOf(each, name) === undefined)) {
  list.current = study;
  list.filter({ label: name, search: "" });
}

function turn(by) {
  list.step(by);
  list.reveal();
}

const KEYS = {
  j: () => turn(1),
  k: () => turn(-1),
  arrowdown: () => turn(1),
  arrowup: () => turn(-1),
  p: () => label(true),
  a: () => label(false),
  u: () => label(null),
  z: undo,
  n: () => {
    $("noting").open = true;
    $("note").focus();
  },
};

// A key does the same wherever the focus is, except in a text box, and where arrows move a zoomed film.
document.addEventListener("keydown", (event) => {
  const [key, { target }] = [event.key?.toLowerCase(), event];
  if (key === "escape" && target.id === "note") return $("study-id").focus({ preventScroll: true });
  if (!KEYS[key] || !list.current || event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.matches("textarea, [type=search]") || (key.startsWith("arrow") && target.matches(".zoomed .view"))) return;
  event.preventDefault();
  if (!event.repeat || !"pau".includes(key)) KEYS[key](); // a held key must not label unseen studies
});

const having = (test) => (study, finding) => test(study) && (!finding || asserts(study.reports[0], finding));
const inDoubt = ({ reports: [{ states }] }, finding) => (finding ? [finding] : NAMES).some((name) => states[name] === "indeterminate");
const view = new StudyView({
  remark: (study, name) => LABELS.has(labelOf(study, name)) && ["", `you: ${LABELS.get(labelOf(study, name))}`],
  finding: () => list.filters.finding,
  isBlind: labelled,
});
const list = new StudyList(DATA.studies, {
  open,
  isPlain: labelled,
  searchable: (study) => [marksOf(study).note, labelledIn(study).filter((name) => labelOf(study, name)).map(title)],
  tags: (study) => [
    ...labelledIn(study).filter((name) => !labelled() || name === labelled()).map((name) => ["", labelWords(study, name)]),
    marksOf(study).note && ["", "Note"],
  ],
  kinds: {
    "": ["All", having(() => true)],
    indeterminate: ["Not ruled out", inDoubt],
    warned: ["With a caution", having((study) => cautionsOf(study).length > 0)],
    marked: ["Labelled or noted", (study, finding) => (finding ? LABELS.has(labelOf(study, finding)) : isMarked(study))],
  },
});

$("labeller").querySelectorAll("[data-key]").forEach((button) => button.addEventListener("click", KEYS[button.dataset.key]));
$("label").addEventListener("change", () => startLabelling(labelled()));
onClick("mode", () => (labelled() ? list.filter({ label: "" }) : startLabelling(list.filters.finding || NAMES[0])));
onClick("download", () => downloadLabels(DATA.studies, NAMES));

// Another tab may have labelled studies, also while this page lay in the browser's history.
function reloadMarks(keys) {
  keys.forEach((key) => unsaved.has(key) || entries.delete(key));
  list.rows.forEach((_, study) => list.redraw(study));
  showMarks(list.current);
}
window.addEventListener("storage", ({ key }) => reloadMarks([key?.slice(STORE.length)]));
window.addEventListener("pageshow", ({ persisted }) => persisted && reloadMarks([...entries.keys()]));
window.addEventListener("beforeunload", (event) => unsaved.size && event.preventDefault());
list.restore();
if (list.current) list.remember();
