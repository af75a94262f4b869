// What a reader of the app types and copies. It belongs to one study, so that nothing typed for one
// patient goes with another. A study has a `draft` once its report is edited, and drafts are never
// erased, only put `aside`. It has the `context` that its report was written with, and what has
// been `typed` since.

const CONTEXT = { indication: "the indication", prior_images: "the prior images", prior_report: "the prior report" };
const given = (context = {}) => Object.keys(CONTEXT).filter((name) => context[name]?.length);
const shownText = (study) => study.draft?.text ?? study.reports[0].text;

// Says how the report in view was written.
function settingsOf({ sensitivity, context }) {
  const usual = sensitivity === DATA.sensitivity ? "its default" : `its default is ${DATA.sensitivity}`;
  const told = new Intl.ListFormat("en").format(given(context).map((name) => CONTEXT[name]));
  const level = sensitivity === null ? "" : `, with readiness to report at ${sensitivity} (${usual})`;
  return `by the model “${DATA.system}”${level}${told && `, given ${told}`}`;
}

// Says how the report and any edit came about. It goes with every copy and print.
function provenance(study) {
  const { draft } = study;
  const isOlder = draft && (draft.settings !== settingsOf(study) || draft.context !== study.context);
  const edit = isOlder ? ` The edit by hand is older: it began from a report ${draft.settings}.` : " It was then edited by hand.";
  return `The report was written ${settingsOf(study)}.${draft ? edit : ""}`;
}

function copyOf(study) {
  const [report, text] = [study.reports[0], shownText(study)];
  const unsupported = report.unsupported.map((span) => textOf(report, ...span)).filter((each) => text.includes(each));
  return [
    cautionsOf(study).map((caution) => `CAUTION: ${caution}`).join("\n"),
    `Study: ${study.id}`,
    !study.draft && study.acute && headlineOf(study).join(". "),
    text,
    unsupported.length > 0 && `Not supported by the classifier: ${unsupported.map((each) => `“${each}”`).join(" ")}`,
    unassessedLine(study, text),
    provenance(study),
    `${DATA.notice}.`,
  ].filter(Boolean).join("\n\n");
}

// Opens a new box, or closes the one that there is.
function showEditor(study) {
  const save = (text) => {
    study.draft = { settings: settingsOf(study), context: study.context, ...study.draft, text };
    showDraft(study);
  };
  fill($("draft-box"), study.isEditorOpen && textBox({ id: "draft", rows: 9 }, shownText(study), save));
  showDraft(study);
}

// Leaves the box, with its focus and caret, unless the report has changed under an untouched one.
function showDraft(study) {
  if ($("draft") && $("draft").value !== shownText(study)) $("draft").value = shownText(study);
  $("editor").hidden = !study.isEditorOpen && !study.draft;
  $("editor").classList.toggle("screen", !study.draft);
  fill($("shown-draft"), study.draft?.text).classList.toggle("printed", !!study.isEditorOpen);
  fill($("provenance"), hasReport(study) && provenance(study));
  fill($("edit"), study.isEditorOpen ? "Done" : "Edit");
  $("edit").hidden = $("copy").hidden = !hasReport(study);
  $("revert").hidden = !study.draft;
  $("restore").hidden = !study.aside.length;
  fill($("copied"));
  list.redraw(study);
}

onClick("edit", () => {
  list.current.isEditorOpen = !list.current.isEditorOpen;
  showEditor(list.current);
  $("draft")?.focus();
  $("draft")?.scrollIntoView({ block: "nearest" });
});
onClick("revert", () => {
  list.current.aside.push(list.current.draft);
  showEditor(Object.assign(list.current, { draft: undefined, isEditorOpen: false }));
  $("restore").focus();
});
onClick("restore", () => {
  const study = list.current;
  if (study.draft) study.aside.unshift(study.draft); // so that each comes round in turn
  study.draft = study.aside.pop();
  showEditor(study);
  $("edit").focus();
});
onClick("copy", async () => {
  const study = list.current;
  if (!shownText(study).trim()) return fill($("copied"), "Nothing was copied, since the text is empty.");
  try {
    await navigator.clipboard.writeText(copyOf(study));
    if (study === list.current) fill($("copied"), "Copied.");
  } catch {
    fill($("copied"), "The browser does not allow it here. Select the text, and copy that.");
  }
});

// Shows the fields for the indication and the prior study, if the model takes them.
function showContext(study) {
  if (!$("context")) return;
  for (const [name, rows] of [["indication", 2], ["prior_report", 4]]) {
    const save = (text) => setTyped(study, { [name]: text });
    if ($(`${name}-box`)) fill($(`${name}-box`), textBox({ id: name, rows }, study.typed[name] ?? "", save));
  }
  setTyped(study, {});
}

function setTyped(study, changes) {
  const typed = Object.assign(study.typed, changes);
  if (study !== list.current || !$("context")) return;
  const isSent = Object.keys(CONTEXT).every((name) => (typed[name] || "") === (study.context?.[name] || ""));
  fill($("unsent"), !isSent && "The report above was written without these changes.");
  $("context").hidden = !hasReport(study);
  if (!$("prior-names")) return;
  fill($("prior-names"), fileNames(typed.prior_images ?? []));
  $("remove-prior").hidden = !typed.prior_images;
}

onClick("rewrite", () => reread(list.current, { context: { ...list.current.typed } }));
onClick("add-prior", () => chooseFiles((files, study) => setTyped(study, { prior_images: files })));
onClick("remove-prior", () => {
  setTyped(list.current, { prior_images: undefined });
  $("add-prior").focus();
});
