"""How tables name and round the scores."""

CHEXBERT_SCORES = {
    f"chexbert_{average}_f1_{count}": f"CheXbert {average} F1-{count}"
    for count in (14, 5)
    for average in ("micro", "macro")
}
HEADINGS = {
    **{f"bleu_{order}": f"BLEU-{order}" for order in (1, 2, 3, 4)},
    "rouge_l": "ROUGE-L",
    "cider": "CIDEr",
    "finding_f1": "Finding F1",
    "finding_precision": "Precision",
    "finding_recall": "Recall",
    "finding_micro_f1": "Micro F1",
    "finding_micro_precision": "Micro precision",
    "finding_micro_recall": "Micro recall",
    "finding_f1_5": "Finding F1-5",
    "finding_micro_f1_5": "Micro F1-5",
    **CHEXBERT_SCORES,
    "mean_auc": "Mean AUC",
    "abnormal_as_normal": "Abnormal as normal",
    "normal_as_abnormal": "Normal as abnormal",
    "contradiction_share": "Contradicts itself",
    "repeat_share": "Repeats itself",
    "commonest_share": "Commonest report",
    "distinct": "Distinct",
    "beats_blind": "Beats blind",
    "parameters": "Parameters",
    "train_seconds": "Training",
}
SECTION_SCORES = {
    f"{key}_{section}": f"{section.capitalize()}: {label}"
    for section in ("findings", "impression")
    for key, label in (("bleu_4", "BLEU-4"), ("rouge_l", "ROUGE-L"), ("finding_f1", "F1"))
}
LOWER_IS_BETTER = frozenset(
    {"abnormal_as_normal", "normal_as_abnormal", "parameters", "train_seconds"}
    | {"contradiction_share", "repeat_share", "commonest_share"}
)

OF_FINDINGS = ("finding", "chexbert_", "abnormal_", "normal_", "mean_auc")  # how their keys start


def format_score(key: str, value: float) -> str:
    if key == "train_seconds":
        return f"{value:.0f} s" if value < 120 else f"{value / 60:.0f} min"
    return f"{value:,.0f}" if key in ("distinct", "parameters") else f"{value:.3f}"
