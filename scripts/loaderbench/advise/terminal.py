"""The advice as the terminal shows it, which is also the text of advice.txt."""

from loaderbench.advise import pick_wording, shortfall_wording, shrunk_wording
from loaderbench.advise.advice import TOKENS, Advice, Pick, Shortfall, ShrunkPick
from loaderbench.advise.handover import Handover, Script, StudyFile
from loaderbench.advise.pick_wording import Fact
from loaderbench.inspect.wording import printable

Paragraph = list[str]  # its lines


def advice_text(advice: Advice, handover: Handover | None = None) -> str:
    """Returns the whole advice. With `handover` it also has the lines to paste, and says where the files are."""
    paragraphs = [[str(pick_wording.headline(advice))]]
    if advice.pick:
        paragraphs += _of_pick(advice.pick, advice, handover.script if handover else None)
    paragraphs.append(_remarks(advice))
    if advice.pick and advice.shrunk:
        paragraphs += _of_shrunk(advice.shrunk, advice.pick, advice)
    else:
        paragraphs.append([f"Not shrunk: {reason}." for reason in advice.not_shrunk])
    if advice.pick and advice.shortfall and shortfall_wording.is_shown(advice):
        paragraphs += _of_shortfall(advice.shortfall, advice.pick, advice, handover.study if handover else None)
    if handover:
        paragraphs.append(_files(handover, advice))
    text = "\n\n".join("\n".join(lines) for lines in paragraphs if lines)
    return "\n".join(printable(line) for line in text.split("\n"))


def _of_pick(pick: Pick, advice: Advice, script: Script | None) -> list[Paragraph]:
    facts = pick_wording.speed_facts(pick, advice) + pick_wording.setup_facts(pick, advice)
    paragraphs = [
        _table(facts),
        _bullets("What it changes, from a plain DataLoader:", pick.changes),
        _bullets("What it can't promise:", pick.limits),
    ]
    if script:
        purpose = "To train with it" if pick.changes else "If you want it as a ready script"
        paragraphs.append([f"{purpose}, run:", *_indented(script.shell)])
        paragraphs.append([f"Then, in a script beside {script.path.name}:", *_indented(script.python)])
        if pick.ours:
            one_line = _indented(pick_wording.ONE_LINE)
            paragraphs.append([f"{pick_wording.ONE_LINE_CAPTION}:", *one_line, pick_wording.ONE_LINE_CAVEAT])
    return paragraphs


def _remarks(advice: Advice) -> Paragraph:
    lines = [pick_wording.doubt(advice), pick_wording.about_ours(advice)]
    if advice.pick:
        lines += _warnings(advice.pick.warnings)
    for dropout in pick_wording.dropouts(advice):
        lines.append(f"Ruled out: {'; '.join(dropout.names)}: {dropout.reason}.")
        if dropout.log and not advice.pick:
            lines.append(f"  log: {dropout.log}")
    lines.append(pick_wording.out_of_budget(advice))
    return [line for line in lines if line]


def _of_shrunk(shrunk: ShrunkPick, pick: Pick, advice: Advice) -> list[Paragraph]:
    warnings = _warnings(shrunk_wording.not_said_yet(shrunk.warnings, pick.warnings))
    left_out = [f"Left out: {reason}." for reason in advice.not_shrunk]
    return [
        [shrunk_wording.headline(shrunk, advice)],
        _table(shrunk_wording.facts(shrunk, pick, advice)),
        _bullets("What it can't promise:", shrunk_wording.not_said_yet(shrunk.limits, pick.limits)),
        warnings + left_out,
    ]


def _of_shortfall(shortfall: Shortfall, pick: Pick, advice: Advice, study: StudyFile | None) -> list[Paragraph]:
    paragraphs = [
        [shortfall_wording.headline(shortfall, pick)],
        _table(shortfall_wording.facts(shortfall, pick, advice)),
        shortfall_wording.remarks(shortfall, pick, advice),
    ]
    if study:
        paragraphs.append([f"{shortfall_wording.STUDY_CAPTION}:", *_indented(study.shell), *study.differences])
    return paragraphs


def _files(handover: Handover, advice: Advice) -> Paragraph:
    lines = list(handover.notes)
    if handover.script:
        lines.append(f"Script: {handover.script.path}")
    if advice.shrunk and handover.shrunk_script:
        label = "Tokens" if advice.shrunk.shrink == TOKENS else "Shrunk"
        line = f"{label}: {handover.shrunk_script.path}"
        if handover.picture:
            line += f", with crops from both in {handover.picture}"
        lines.append(line)
    if handover.study:
        lines.append(f"Study:  {handover.study.path}")
    lines.append(f"Report: {handover.page}")
    return lines


def _table(facts: list[Fact]) -> Paragraph:
    return [f"  {fact.label:12} {fact.text}" for fact in facts]


def _bullets(heading: str, sentences: list[str]) -> Paragraph:
    if not sentences:
        return []
    return [heading, *(f"  - {sentence}" for sentence in sentences)]


def _indented(code: list[str]) -> Paragraph:
    return [f"    {line}".rstrip() for line in code]


def _warnings(warnings: list[str]) -> Paragraph:
    return [f"Warning: {warning}." for warning in warnings]
