"""The check that most of the text is not cut off by a length limit."""

from collections import Counter, defaultdict
from statistics import median

from loaderbench.profile.agent.events.text_events import MATCHED_ROWS, START_TOKENS, Document
from loaderbench.profile.analysis.padding import Row, Sequences
from loaderbench.profile.analysis.recording import Recording
from loaderbench.profile.analysis.tokens import Tokens
from loaderbench.profile.checks.outcomes import TOO_FEW_SAMPLES, Outcome, fault, remark
from loaderbench.profile.checks.text.source_lines import SourceLines
from loaderbench.profile.types import Fault, Remark, Unchecked
from loaderbench.schema.findings import Code

CODE = Code.MOSTLY_TRUNCATED
FEWEST_ROWS = 8
SLACK = 2  # tokens that a script adds to a row or takes from it, such as an end token
MOST_KEPT = 0.5  # the share of all tokens, below which the text is mostly cut off
# Windows over long documents begin a document now and then, but not this often.
RECOGNISED_SHARE = 0.75
NEARLY_ALL = 0.9
FIRST_BATCHES = 2  # for whose rows the agent looks for documents
LIMIT = r"truncation\s*=\s*(True|['\"])|enable_truncation"
SLICE = r"\[(\s*:\s*,)?\s*0?:\s*[\w.]*(len|max|size|seq|width|limit|context|\d\d)[^\]]*\]"
RANDOM_WINDOW = r"randint|randrange|\.integers\(|crop|window|offset|\[\s*start\b"
REMEDY = (
    "raise the limit, or split each document into several rows, as a tokenizer does with "
    "`return_overflowing_tokens=True`"
)


def check(tokens: Tokens, recording: Recording, source: SourceLines) -> Outcome:
    """Returns the gravest outcome for the inputs, and for targets that are a text of their own."""
    documents = recording.all(Document)
    outcomes = [_check_field(tokens.inputs, tokens, documents, source)]
    if tokens.targets and tokens.shift is None and tokens.targets.rows[0].width != tokens.inputs.rows[0].width:
        outcomes.append(_check_field(tokens.targets, tokens, documents, source))
    for kind in (Fault, Remark, Unchecked):
        for outcome in outcomes:
            if isinstance(outcome, kind):
                return outcome
    return outcomes[0]


def _check_field(sequences: Sequences, tokens: Tokens, documents: list[Document], source: SourceLines) -> Outcome:
    rows = sequences.rows
    if len(rows) < FEWEST_ROWS:
        return Unchecked(CODE, TOO_FEW_SAMPLES)
    limit = max(row.length for row in rows)
    full_share = sum(row.length >= limit - 1 for row in rows) / len(rows)
    if full_share <= 1 / 2:
        return CODE
    vocabulary = tokens.vocabulary_of(sequences)
    cut_by_tokenizer = [document for document in documents if document.limit and abs(document.limit - limit) <= SLACK]
    measured = _documents_begun_by(sequences, documents)
    if not measured and len(cut_by_tokenizer) >= FEWEST_ROWS:
        measured = cut_by_tokenizer
    if any(document.keeps_overflow for document in cut_by_tokenizer):
        return CODE
    if not measured and sequences is tokens.inputs and (tokens.typical_words or 0) * MOST_KEPT > limit:
        return _judge_by_words(sequences, tokens.typical_words, limit, source)
    if not measured:
        return _judge_by_looks(sequences, tokens, full_share, source)

    lengths = [document.length for document in measured]
    kept = sum(min(length, limit) for length in lengths) / sum(lengths)
    if kept >= MOST_KEPT or median(lengths) <= limit:
        return CODE
    evidence = (
        f"About {1 - kept:.0%} of the text never reaches the model: a typical document has about "
        f"{round(median(lengths)):,} tokens, and batch{sequences.field.name} cuts it at {limit:,}"
    )
    places = Counter(document.place for document in measured if document.limit and document.limit <= limit + SLACK)
    place = places.most_common(1)[0][0] if places else None
    place = place or source.find(SLICE, LIMIT)
    if vocabulary and vocabulary.longest_input and limit >= vocabulary.longest_input - SLACK:
        advice = "the model takes no more, so that is fine if the start is enough; otherwise split each document"
        return remark(CODE, evidence, place, advice)
    return fault(CODE, evidence, place, REMEDY)


def _documents_begun_by(sequences: Sequences, documents: list[Document]) -> list[Document]:
    """Returns the document of each of the first rows, if most of them begin one."""
    by_start: dict[tuple[int, ...], list[Document]] = defaultdict(list)
    for document in documents:
        by_start[tuple(document.start)].append(document)
    rows = sequences.batches[0][:MATCHED_ROWS]
    if len(rows) < FEWEST_ROWS:
        rows = sequences.rows[: FIRST_BATCHES * len(rows)]
    begun = []
    for row in rows:
        candidates = next((by_start[start] for start in _starts_of(row) if start in by_start), None)
        if candidates:  # several documents begin alike if they have a template
            begun.append(sorted(candidates, key=lambda document: document.length)[len(candidates) // 2])
    long_rows = [row for row in rows if row.length >= START_TOKENS]
    return begun if len(begun) >= max(RECOGNISED_SHARE * len(long_rows), FEWEST_ROWS // 2) else []


def _starts_of(row: Row) -> list[tuple[int, ...]]:
    """Returns the row's first tokens: with its padding, without that, and without a start token too."""
    offsets = (0, row.start, row.start + 1)
    return [tuple(row.values[offset : offset + START_TOKENS].tolist()) for offset in offsets]


def _judge_by_words(sequences: Sequences, words: int | None, limit: int, source: SourceLines) -> Outcome:
    """Judges rows that are far shorter than their texts. Only the code tells a cut from a random window."""
    evidence = f"A typical text has about {words:,} words, and batch{sequences.field.name} holds {limit:,} tokens of it"
    place = source.in_the_making(SLICE)
    if place and not source.in_the_making(RANDOM_WINDOW):
        return fault(CODE, evidence, place, REMEDY)
    advice = f"that is fine if each epoch takes another window; otherwise {REMEDY}"
    return remark(CODE, evidence, source.find(SLICE, LIMIT), advice)


def _judge_by_looks(sequences: Sequences, tokens: Tokens, full_share: float, source: SourceLines) -> Outcome:
    """Gives a note if rows whose documents were not seen look cut. Windows over a long text are full too."""
    vocabulary = tokens.vocabulary_of(sequences)
    if not vocabulary or not vocabulary.name:
        is_text = sequences.has_mask or sequences.pad_value is not None or tokens.shift is not None
        return Unchecked(CODE, "the documents' lengths were not seen") if is_text else None
    limit = max(row.length for row in sequences.rows)
    last_tokens = Counter(row.content[-1].item() for row in sequences.rows if row.length == limit)
    last_token, count = last_tokens.most_common(1)[0]
    is_an_end_token = last_token in vocabulary.special_ids and (sequences.field.values == last_token).mean() < 1 / 4
    has_a_forced_end = is_an_end_token and count >= NEARLY_ALL * last_tokens.total()
    has_one_label = tokens.has_one_label_per_row and not tokens.losses
    is_a_language_model = tokens.targets is not None and not has_a_forced_end
    if full_share < NEARLY_ALL or is_a_language_model or not (has_a_forced_end or has_one_label):
        return Unchecked(CODE, "the documents' lengths were not seen")
    evidence = f"{full_share:.0%} of the rows of batch{sequences.field.name} fill all {limit:,} positions, and look cut"
    advice = f"that is fine if they are windows over longer texts; otherwise {REMEDY}"
    return remark(CODE, evidence, source.find(LIMIT, SLICE), advice)
