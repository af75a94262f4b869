// The app: sends a study's files to the server, and keeps every study of this visit in memory.

const visit = []; // the newest first; each study also has its `upload` and `sensitivity`
const view = new StudyView();
const list = new StudyList(visit, { open, tags: (study) => [study.draft && ["", "Edited"]] });
let waiting = 0;

const fileNames = (files) => files.map((file) => file.name).join(" + ");
const isLoneView = (study) => study?.upload.length === 1 && hasReport(study);

// Returns this study and the one before it, the frontal first, if they are a frontal and a lateral.
function pairOf(study) {
  const pair = [study, visit[visit.indexOf(study) + 1]];
  if (!pair.every(isLoneView) || pair[0].is_lateral === pair[1].is_lateral) return undefined;
  return study.is_lateral ? pair.reverse() : pair;
}

function open(study) {
  view.show(study, "No image could be shown.");
  showEditor(study);
  showContext(study);
  showControls(study);
  fill($("error"));
  if (!waiting) fill($("busy"));
}

function showControls(study) {
  const other = pairOf(study)?.find((each) => each !== study);
  $("anyway").hidden = study.status !== "withheld";
  $("add-view").hidden = !isLoneView(study);
  fill($("join"), `Read with ${other?.id} as one study`).hidden = !other;
  $("settings").hidden = DATA.sensitivity === null || !hasReport(study);
  $("setting").hidden = $("settings").hidden || $("settings").ariaExpanded === "false";
  $("sensitivity").value = $("sensitivity-value").textContent = study.wanted ?? study.sensitivity;
}

// Returns the study as the server reads it, or throws an Error that gives the cause.
async function ask({ upload, sensitivity, isUnguarded, context }) {
  const { prior_images: priors = [], ...texts } = context ?? {};
  if (upload.length > 2) throw new Error(`${upload.length} files came. Give one study at a time: one or two views.`);
  if ([...upload, ...priors].reduce((sum, file) => sum + file.size, 0) > DATA.max_upload) {
    throw new Error(`${fileNames([...upload, ...priors])}: over the limit of ${DATA.max_upload / 2 ** 20} MiB.`);
  }
  const body = new FormData();
  upload.forEach((file) => body.append("images", file));
  priors.forEach((file) => body.append("prior_images", file));
  Object.entries(texts).forEach(([name, text]) => text && body.append(name, text));
  if (sensitivity !== DATA.sensitivity) body.append("sensitivity", sensitivity);
  if (isUnguarded) body.append("no_guards", "true");
  fill($("busy"), "Writing the report…");
  waiting++;
  try {
    // The address is relative, since a proxy may serve the app under a path.
    const response = await fetch("api/reports", { method: "POST", body }).catch(() => {
      throw new Error(`${fileNames(upload)}: could not be sent. It may be a folder or have changed, or the app has stopped.`);
    });
    const { study, detail } = await response.json().catch(() => ({ detail: "The app failed. Its terminal says why." }));
    if (!study) throw new Error(detail);
    if (isUnguarded) study.cautions.unshift("This study was withheld, and was read anyway at the reader's request.");
    return { ...study, upload, sensitivity, isUnguarded, context };
  } finally {
    if (!--waiting) fill($("busy"));
  }
}

// A refusal has a place of its own in the list, so that it never stands over another's report.
const refusal = (upload, cause) => ({
  id: upload.length > 2 ? `${upload.length} files` : fileNames(upload),
  status: "refused",
  cautions: [cause],
  upload,
  reports: [{ text: "", states: {} }],
  ...{ not_assessed: [], located: [], probabilities: {}, thresholds: {} },
});

// Reads a new study. If it adds a view to another, it takes that one's settings, and both stay listed.
async function add(upload, { sensitivity = DATA.sensitivity, context, typed } = {}) {
  const study = await ask({ upload, sensitivity, context }).catch(({ message }) => refusal(upload, message));
  visit.unshift(Object.assign(study, { aside: [], typed: { ...typed } }));
  $("drop").hidden = true;
  $("workspace").hidden = $("another").hidden = false;
  list.relist();
  if (document.activeElement.matches("textarea")) return fill($("busy"), `${study.id} is now in the list.`);
  list.select(study);
  list.reveal();
  $("study-id").focus({ preventScroll: true });
}

// Writes a study's report again. An edit stays, beside the new report.
async function reread(study, changes) {
  let cause;
  try {
    Object.assign(study, await ask({ ...study, ...changes }));
  } catch ({ message }) {
    cause = `The report of ${study.id} stays as it was. ${message}`;
    study.wanted = undefined;
  }
  list.redraw(study);
  if (study !== list.current) return;
  if (changes.isUnguarded) view.show(study);
  else view.redraw();
  showDraft(study);
  setTyped(study, {});
  showControls(study);
  fill($("error"), cause).scrollIntoView({ block: "nearest" });
  if (changes.isUnguarded && !cause) $("study-id").focus();
}

// Passes on the chosen files with the study that was open, since another may arrive meanwhile.
function chooseFiles(take) {
  const study = list.current;
  $("files").value = ""; // so that the same file can be chosen again
  $("files").onchange = ({ target }) => target.files.length && take([...target.files], study);
  $("files").click();
}

for (const id of ["choose", "another"]) onClick(id, () => chooseFiles((files) => add(files)));
onClick("add-view", () => chooseFiles((files, study) => add([...study.upload, ...files], study)));
onClick("join", () => add(pairOf(list.current).flatMap((part) => part.upload), list.current));
onClick("anyway", () => reread(list.current, { isUnguarded: true }));

// Files may be dropped anywhere on the page, or a near miss would make the browser leave it.
for (const name of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(name, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", name === "dragover");
    if (name === "drop" && event.dataTransfer.files.length) add([...event.dataTransfer.files]);
  });
}

onClick("settings", ({ target }) => {
  target.ariaExpanded = $("setting").hidden;
  showControls(list.current);
});
$("sensitivity").addEventListener("input", ({ target }) => fill($("sensitivity-value"), target.value));
$("sensitivity").addEventListener("change", async ({ target }) => {
  const [study, isUnderWay] = [list.current, list.current.wanted !== undefined];
  study.wanted = target.valueAsNumber;
  if (isUnderWay) return; // one request at a time, however fast the slider moves
  while (study.wanted !== undefined && study.wanted !== study.sensitivity) await reread(study, { sensitivity: study.wanted });
  study.wanted = undefined;
});

const hasTyping = (study) => study.draft || study.aside.length || given(study.typed).length;
window.addEventListener("beforeunload", (event) => visit.some(hasTyping) && event.preventDefault());
