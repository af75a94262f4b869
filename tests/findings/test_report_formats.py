"""Reports as other programs hand them on. Every sentence is invented, and model-labelled."""

import csv

import pytest

from cxr_jax.findings.labeler import asserted, mentions
from cxr_jax.findings.names import NO_FINDING, OBSERVATIONS
from cxr_jax.text.language import in_english, is_english
from cxr_jax.text.markup import plain_text
from cxr_jax.text.sections import one_section

# Each says that there is an effusion, and no pneumothorax.
EFFUSION_ALONE = [
    # Line breaks
    "No pneumothorax~Small effusion",
    "no pneumothorax~~pleural effusion",
    "No pneumothorax ~ Pleural effusion of ~2 cm",
    "No pneumothorax\\.br\\Pleural effusion",
    "No pneumothorax\\X0D\\\\X0A\\Pleural effusion",
    "No pneumothorax_x000D_\nPleural effusion",
    "Heart normal.\\nNo pneumothorax.\\r\\nEffusion.",
    "Effusion.\\\\nNo pneumothorax.",
    "No pneumothorax\u2028Pleural effusion",
    "There is no evidence of~pneumothorax.~An effusion.",
    "No pneumothorax^Left effusion",
    "No pneumothorax  Left effusion",
    "['no pneumothorax', 'left effusion']",
    '{"pneumothorax": false, "effusion": true}',
    # HTML
    "<div class='a'>No pneumothorax</div><DIV>pleural effusion</DIV>",
    "No pneumothorax<br/>Pleural effusion &lt; 1 cm",
    "No&nbsp;pneumothorax&lt;br&gt;Pleural effusion",
    "<style>.mass{color:red}</style><b>No</b> <span title='mass'>pneumothorax</span>. Effusion.",
    "<table><tr><td>Pneumothorax</td><td>No</td></tr><tr><td>Effusion</td><td>Yes</td></table>",
    "<h3>Pneumothorax</h3><p>None.</p><h3>Effusion</h3><p>Small.</p>",
    "<ol><li>no pneumothorax</li><li>effusion</li></ol>",
    "<p>No evidence of:</p><ul><li>edema</li><li>pneumothorax</li></ul><p>Effusion</p>",
    # Markdown and RTF
    "There is **no** pneumothorax. A *small* effusion.",
    "There is *no* pneumothorax. A __small__ effusion.",
    "- **Pneumothorax**: The pleural surfaces look normal.\n- **Effusion**: Small, with no shift.",
    "### Pneumothorax\n\nNone seen.\n\n### Effusion\n\nPresent on the left.",
    "**Pneumothorax:**\n\nNo pleural line is seen.\n\n**Effusion:**\n\nModerate.",
    "| Finding | Seen |\n|---|---|\n| Pneumothorax | No |\n| Effusion | Yes |",
    "{\\rtf1\\ansi{\\fonttbl{\\f0 Arial;}}\\f0 No \\b pneumothorax\\b0\\par Effusion\\par}",
    # PDF
    "A pneumothorax is not identi\ufb01ed. An e\ufb00usion.",
    "No pneumo-\nthorax. A small effu-\nsion.",
    "No pneumothorax. Eff\xadusion.",
    "N\u200bo pneumothorax. \uff25ffusion.",
    # Marks
    "Effusion (+), pneumothorax (-)",
    "Pneumothorax(-) Effusion(++)",
    "Pneumothorax: (\u2212); effusion: (+)",
    "(-) pneumothorax (+) effusion",
    "Pleura: (+) effusion, (-) pneumothorax",
    "Pneumothorax: -\nEffusion: +",
    "[x] Effusion\n[ ] Pneumothorax",
    "\u2610 Pneumothorax \u2612 Effusion",
    "Pneumothorax -; effusion +",
    "Effusion+ Pneumothorax-",
    "Effusion (+/-). Pneumothorax (-).",
    # A finding as a field's name
    "Pneumothorax: Both apices are clear. Effusion: no change in size.",
    "Pneumothorax: I do not see one. Effusion: no larger.",
    "Effusion - lungs clear. Pneumothorax: not assessed.",
    "Findings: Pneumothorax: The lungs are fully expanded. Effusion: right sided no loculation.",
    "Pneumothorax:\n\nNone.\n\nEffusion:\n\nSmall.",
    "Pneumothorax: There isn't any. Effusion: no rib fracture.",
    "Effusion: loculated, no pneumothorax.",
]


@pytest.mark.parametrize("report", EFFUSION_ALONE)
def test_markup_changes_no_label(report):
    assert asserted(report, OBSERVATIONS) == {"Pleural Effusion"}
    assert asserted(one_section(report, "findings"), OBSERVATIONS) == {"Pleural Effusion"}


@pytest.mark.parametrize(
    "report",
    [
        " A ~5 mm nodule (~ 2 cm from ___), <1 cm & stable.\n Seen by [**Name**] at ___.\n",
        "a <unk> nodule > 2 cm .",
        "# left 5th rib. Rib #5. A left-\n sided tube.",
    ],
)
def test_plain_text_is_left_as_it_is(report):
    assert plain_text(report) == report


@pytest.mark.parametrize("unit", ["<", "<p ", "<style>", "\\", "| ", "# A\n", "**", "&", "(-) "])
def test_a_huge_text_of_broken_markup_is_read_to_its_end(unit):
    assert asserted(unit * (20_000 // len(unit)) + "\n\nThere is a nodule.") == {"nodule"}


@pytest.mark.parametrize(
    "report",
    [
        "Indication - pneumonia.\nFindings - One.\nImpression - Two.",
        "INDICATION \u2013 pneumonia. FINDINGS \u2013 One. IMPRESSION \u2013 Two.",
        "NDICATION: Pneumonia.\nFINDINGS: One.\nIMPRESSION: Two.",
        "Findngs: One.\nClinical Hisotry: pneumonia.\nImpresion: Two.",
        "Hx: pneumonia\nfindings; One.\nImp: Two.",
        "History:-pneumonia~Findings:-One.~Conclusion--Two.",
        "<h2>Indication</h2><p>Pneumonia</p><h2>Findings</h2>One.<h2>Impression</h2>Two.",
        "INDICATION: pneumonia\\nFINDINGS: One.\\nIMPRESSION: Two.",
        "CLINICAL HISTORY Rib fracture. FINDINGS One. IMPRESSION Two.",
        "INDICATION cough COMPARISON none FINDINGS One. CONCLUSION Two.",
        "EXAM Chest PA HISTORY CHF FINDINGS One. IMPRESSION Two.",
        "CLINICAL INDICATIONS Effusion? FINDINGS One. OPINION Two. Physician assistant: Jo Roe",
        "history rib fracture. findings One. impression Two.",
        "Clinical history Rib fracture. Findings One. Impression Two.",
        "HISTORY ?pneumonia\nFINDINGS One.\nIMPRESSION: Two.",
    ],
)
def test_headings_as_they_are_typed(report):
    assert [one_section(report, name) for name in ("findings", "impression")] == ["One.", "Two."]


def test_headings_without_a_mark_in_a_report_that_is_all_capitals():
    report = "HISTORY RIB FRACTURE. FINDINGS CLEAR. FINDINGS ARE STABLE. IMPRESSION NORMAL."
    assert one_section(report, "findings") == "CLEAR. FINDINGS ARE STABLE."


@pytest.mark.parametrize(
    "report",
    [
        "Compression - mild, of T8. Infection: none.",
        "FINDINGS SUGGEST EDEMA. HISTORY OF TRAUMA. COMPARISON IS MADE WITH A PRIOR STUDY.",
        "Findings favor edema. Comparison March 2001 shows less. Impression on the trachea.",
    ],
)
def test_a_word_that_resembles_a_heading_is_none(report):
    assert one_section(report, "impression") == report


@pytest.mark.parametrize(
    "report",
    [
        "Silueta cardiaca normal. Sin edema.",
        "No se observa derrame pleural.",
        "Cardiomegalia.",
        "Transpar\xeancia pulmonar normal. Pequeno derrame pleural.",
        "Pas de pneumothorax. Silhouette cardiaque normale.",
        "Kein Pneumothorax. Herz normal gross.",
        "Non versamento pleurico. Edema polmonare.",
        "Geen pneumothorax.",
        "Cor dalam batas normal. Tidak tampak edema.",
        "\u4e24\u80ba\u672a\u89c1\u5f02\u5e38\u3002",
        "\u041b\u0451\u0433\u043a\u0438\u0435 \u0447\u0438\u0441\u0442\u044b\u0435.",
    ],
)
def test_another_language_gets_no_verdict(report):
    assert not is_english(report)
    assert not asserted(report, OBSERVATIONS) and not mentions(report)


@pytest.mark.parametrize(
    "report",
    [
        "",
        "Normal.",
        "Aortic ectasia.",
        "Suspicion: pneumonia.",
        "De novo nodule.",
        "Bibasilar interstitial infiltrates, possible pneumonia versus edema; hiatal hernia; "
        "thoracic scoliosis; aortic calcification.",
        "Pneumothorax. LA enlargement.",
        "Pneumonia, s/p Da Vinci. DE CT. EST 5 cm. IM nail. Dr. M\xfcller.",
        "Nodule seen en face.",
        "RLL PNA w/o eff.",
        "Cardiomegaly. Discussed with Dr. Nu\xf1ez.",
        "Sj\xf6gren pneumonitis.",
    ],
)
def test_terse_english_is_english(report):
    assert is_english(report)


def test_a_source_is_judged_as_a_whole():
    assert in_english(["Sin derrame.", "Cardiomegalia.", "Normal."]) == [False] * 3
    unlisted = [
        "Keuhkot ovat puhtaat.",
        "Ei nestettä pleurassa.",
        "Sydän on kookas.",
        "Luut ehjät, ei murtumaa.",
    ]
    assert in_english(unlisted) == [False] * 4
    assert in_english(["Sin derrame.", "Normal.", "Edema."]) == [False, True, True]
    assert all(in_english(["Normal."] * 99 + [" ".join(EFFUSION_ALONE)]))


def test_a_finding_that_is_left_open_is_neither_asserted_nor_denied():
    assert not mentions("No definite airspace opacity or atelectasis, but neither is ruled out.")
    assert not mentions("Review is needed to evaluate for effusion and edema.")


def test_a_mass_is_no_nodule_where_it_is_a_finding_of_its_own():
    assert asserted("There is a mass.", ("nodule", "mass")) == {"mass"}
    assert asserted("There is a mass.") == {"nodule"}


def test_the_hard_texts(shared):
    for path in (shared / "hard_inputs_2/text").glob("*.csv"):
        with path.open(newline="", encoding="utf-8") as file:
            for row in csv.DictReader(file):
                right = set() if path.stem == "language" else set(row["right"].split(";"))
                assert asserted(one_section(row["report"], "both"), OBSERVATIONS) == right, path


@pytest.mark.parametrize(
    "report",
    [
        "",
        "Nothing can be asserted or excluded.",
        "See the separate report.",
        "Please send a clear copy.",
        "Normal brain MRI.",
        "Pneumothorax was not assessed.",
        "No effusion. No conclusion can be drawn about edema.",
        "Clear lungs. A hiatal hernia.",
        "No effusion. No definite pneumothorax, but it is not ruled out.",
        "No effusion. No definite acute finding, but none is ruled out.",
        "No effusion. Not cleared: pneumothorax was not assessed.",
        "The lungs are hyperinflated but clear.",
    ],
)
def test_no_finding_needs_a_normal_chest(report):
    assert NO_FINDING not in asserted(report, OBSERVATIONS)


@pytest.mark.parametrize(
    "report",
    ["Normal.", "NAD", "Negative chest.", "No active disease.", "Low volumes.", "No scoliosis."],
)
def test_a_normal_chest_is_no_finding(report):
    assert asserted(report, OBSERVATIONS) == {NO_FINDING}
