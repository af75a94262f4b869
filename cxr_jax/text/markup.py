"""Turns a report into plain text, whether it came from HL7, HTML, RTF, a PDF or a chat model."""

import html
import re
import unicodedata
from collections.abc import Callable

from cxr_jax.base.messages import InputError

_Rules = tuple[tuple[str, str | Callable[[re.Match[str]], str]], ...]  # patterns, and replacements


def _tags(names: str) -> str:
    return rf"(?i:</?(?:{names})(?:\s[^<>]{{0,500}})?/?>)"


_RTF: _Rules = (
    (r"\r?\n", ""),
    (r"\{\\(?:\*|fonttbl|colortbl|stylesheet|info)(?:[^{}]|\{[^{}]{0,500}\}){0,5000}\}", ""),
    (r"\\(?:par|line|row)\b ?", "\n"),
    (r"\\(?:tab|cell)\b ?", "\t"),
    (r"\\'([0-9a-f]{2})", lambda m: bytes.fromhex(m[1]).decode("cp1252", "replace")),
    (r"\\[a-z]+-?\d* ?|[{}]", ""),
)
_RULES: _Rules = (
    # Line breaks as HL7, Excel and JSON write them. In "~5 mm" the tilde means "about".
    (r"\\\.(?:br|sp)\\|(?:\\X0[AD]\\|\\X0D0A\\)+|_x000[DA]_\n?|\\{1,2}r?\\{0,2}n|\\r", "\n"),
    (r"(?<=[^\s(\[=<>-])~|~(?! ?[\d_.])", "\n"),
    (r"\\[FRSTE]\\|\\[HN]\\", " "),
    (r"\\t", "\t"),
    (r"(?<=[a-z.])\^(?=[A-Z])", "\n"),
    # A list of sentences, as Python or JSON prints it.
    (r"""\A\[['"].*['"]\]\Z""", lambda m: re.sub(r"""['"], ?['"]""", "\n\n", m[0][2:-2])),
    # HTML. Only tags that it has are taken, so that <unk> and "<5 mm" stay.
    (r"&(?:amp;)?(#?\w{2,8};)", lambda m: html.unescape(f"&{m[1]}")),
    (r"(?is:<(style|script|head)\b[^<>]{0,200}>.{0,5000}?</\1>)|<![^<>]{0,500}>", ""),
    (r"(?i::?</(?:t[dh]|dt)>\s{0,40}<(?:t[dh]|dd)\b[^<>]{0,200}>)", ": "),
    (r"(?i::?</h[1-6]>)(?:\s|" + _tags("p|div") + ")*", ":\n"),
    (_tags("br"), "\n"),
    (r"(?<=:)(?:</p>)?\s{0,40}" + _tags("[uo]l") + r"\s{0,40}" + _tags("li"), "\n- "),
    (r"(?i:</li>)\s{0,40}" + _tags("li"), "\n- "),
    (_tags("p|div|li|[uod]l|d[td]|h[1-6r]|t[rdh]|table|t(?:head|body)|html|body"), "\n\n"),
    (_tags("[abiu]|em|strong|span|font|su[bp]|small|mark|pre|code|section|o:p"), ""),
    # Markdown. A heading or a row's first cell becomes a field's name.
    (r"^```\w*$|^[ \t]*\|[-:| ]+\|[ \t\r]*$", ""),
    (r"^([ \t]*\|[^|\n]{1,60}?) *\|(?=[^\n]*\|[ \t\r]*$)", r"\1:"),
    (r"(?<!\[)\*{2,3}(?!\])|(?<![\w_])__(?=[^\W_])|(?<=[^\s_])__(?![\w_])", ""),
    (r"^(#{1,6} (?!Left|Right)[A-Z][^\n:.]{0,60}?):?[ \t\r]*\n\s*", "\\1:\n"),
    (r"^#{1,6} (?!Left|Right)(?=[A-Z])", ""),
    # Text that was copied out of a PDF or a word processor.
    (r"[\ufb00-\ufb06\uff01-\uff5e\xa0]", lambda m: unicodedata.normalize("NFKC", m[0])),
    (r"\xad\n?|[\u200b\u2060\ufeff]|(?<=[a-z]{2})-\r?\n(?=[a-z]{2})(?!no(?:ne)?\b)", ""),
    (r"[\v\f\x85\u2028\u2029]|\r(?!\n)", "\n"),
)
_MAY_HAVE_MARKUP = re.compile(r"[\\~^&<*#|`\v\f\r\x80-\U0010ffff]|__|_x|-\n|\A\[")

_THOUGHT = r"(?:think(?:ing)?|thoughts?|reasoning|scratchpad)"
# A model's report follows the last of these marks, which no radiologist types.
_BEFORE_REPORT = re.compile(
    rf"</{_THOUGHT}>|\[/{_THOUGHT}\]|◁/think▷|<unused95>|<\|end_of_thought\|>|<answer>|\[/INST\]"
    r"|<\|channel\|>final<\|message\|>|assistantfinal|<\|assistant\|>|<\|im_start\|>assistant"
    r"|<start_of_turn>model|<\|start_header_id\|>assistant<\|end_header_id\|>",
    re.IGNORECASE,
)
_OPEN_THOUGHT = re.compile(
    rf"<{_THOUGHT}>|\[{_THOUGHT}\]|◁think▷|<unused94>|<\|begin_of_thought\|>|<\|channel\|>analysis"
    r"|\A\s*(?:#+ ?thinking|thought)[ \t]*\n",
    re.IGNORECASE,
)
_NAMES = r"(?:s|[bes]os|start|end|stop|pad|null|cls|sep|answer|(?:start|end)_?seq|end_of_turn)"
# <unk> is not among them: it stands for a word, and the r2gen protocol scores it.
_FRAME = re.compile(
    rf"(?: ?(?:</?{_NAMES}>|\[{_NAMES}\]|<\|\w+\|>|\b(?:(?:start|end)_?seq|[bes]os_token)\b))+ ?",
    re.IGNORECASE,
)


def plain_text(report: str) -> str:
    """Returns the report without markup, and with real line breaks. Plain text is unchanged."""
    if not _MAY_HAVE_MARKUP.search(report):  # nearly always, so it has to be quick
        return report
    for pattern, replacement in _RTF + _RULES if report.lstrip().startswith("{\\rtf") else _RULES:
        report = re.sub(pattern, replacement, report, flags=re.MULTILINE)
    return report


def without_thoughts(output: str, name: str) -> str:
    """Returns what a model wrote after its thought trace, or after the prompt that it echoed."""
    report = _BEFORE_REPORT.split(output)[-1]
    if _OPEN_THOUGHT.search(report):
        raise InputError(
            f"{name}: a thought trace begins and has no end mark, so the report cannot be told "
            "from it. Keep only the report, or let the model write for longer."
        )
    return report


def without_frame(text: str) -> str:
    """Returns the text without the tokens that frame a sequence, such as startseq and </s>."""
    return _FRAME.sub(" ", text).strip()
