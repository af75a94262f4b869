// Keeps a reader's labels and notes in the browser's storage, and writes them as a table.
// A study's `labels` map a finding to true (present), false (absent) or null (unsure).

const STORE = "cxr-jax labels ";
const LABELS = new Map([[true, "present"], [false, "absent"], [null, "unsure"]]);
const entries = new Map(); // by a study's key, which two copies of one image share
const unsaved = new Set(); // the keys whose entries the browser refused

function stored(key) {
  try {
    return JSON.parse(localStorage.getItem(key));
  } catch {
    return null; // saving will say that there is no storage
  }
}

// Reads marks that an earlier release's page made. With `stated`, they say whether its report was right.
function formerEntry({ key, stated }) {
  if (!stated) return stored(STORE + key);
  const entry = stored(`cxr-jax marks ${key}`);
  const label = ([name, mark]) => [name, stated.includes(name) === (mark === "right")];
  return entry && { labels: Object.fromEntries(Object.entries(entry.marks).map(label)), note: entry.note };
}

function marksOf({ key, former }) {
  if (!entries.has(key)) {
    entries.set(key, { labels: {}, note: "", ...(stored(STORE + key) ?? former.map(formerEntry).find(Boolean)) });
  }
  return entries.get(key);
}

// Each study has its own entry in the storage, so two tabs do not undo each other.
function saveMarks(study) {
  try {
    localStorage.setItem(STORE + study.key, JSON.stringify(marksOf(study)));
    unsaved.delete(study.key);
  } catch {
    unsaved.add(study.key);
    fill($("error"), "This browser does not keep the labels. Download them before you leave the page.");
  }
}

const labelOf = (study, name) => marksOf(study).labels[name];
const labelledIn = (study) => Object.keys(marksOf(study).labels).filter((name) => LABELS.has(labelOf(study, name)));
const isMarked = (study) => marksOf(study).note !== "" || labelledIn(study).length > 0;

// The table holds only what the reader said, since `calibrate` takes it for the truth.
function downloadLabels(studies, names) {
  const folderOf = ({ files: [file = ""] }) => file.replace(/[/\\]?[^/\\]*$/, "");
  const labelsOf = (study) => names.map((name) => ({ true: 1, false: 0 })[labelOf(study, name)] ?? "unknown");
  const row = (study) => [study.id, study.files.join(";"), folderOf(study), ...labelsOf(study), marksOf(study).note];
  const rows = [["id", "image", "folder", ...names, "note"], ...studies.filter(isMarked).map(row)];
  // What a spreadsheet would run gains an apostrophe, and Excel needs the byte order mark.
  const cell = (value) => `"${String(value).replace(/^(?=['\s]*[=+\-@])/, "'").replaceAll('"', '""')}"`;
  const csv = `\ufeff${rows.map((cells) => cells.map(cell).join(",")).join("\r\n")}\r\n`;
  make("a", { href: URL.createObjectURL(new Blob([csv], { type: "text/csv" })), download: "labels.csv" }).click();
}
