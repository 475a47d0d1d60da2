"""The check that batches are not mostly padding, on which the model spends its time for nothing."""

from statistics import median

from loaderbench.profile.analysis.field_kinds import main_input
from loaderbench.profile.analysis.loaders import Loader
from loaderbench.profile.analysis.padding import Sequences, sequences_of
from loaderbench.profile.analysis.tokens import Tokens
from loaderbench.profile.checks.outcomes import FEWEST_SAMPLES, TOO_FEW_SAMPLES, Outcome, fault, remark
from loaderbench.profile.checks.text.source_lines import SourceLines
from loaderbench.profile.types import Unchecked
from loaderbench.schema.findings import Code

CODE = Code.MOSTLY_PADDING
NOTED_SHARE = 0.6
FAULTY_SHARE = 0.65  # with a fixed length
FAULTY_SHARE_OF_DYNAMIC_PADDING = 0.8
AVOIDABLE_SHARE = 0.35  # of the batch, that padding only to its longest row would save
LONGEST_CHEAP_ROW = 32
# The rows of CLIP's tokens, Whisper's features and waveforms, and AST's features. These models take no other size.
REQUIRED_SHAPES = {(77,), (80, 3000), (128, 3000), (480_000,), (1024, 128)}
FIXED_PADDING = (
    r"padding\s*=\s*.max_length|pad_to_max_length|enable_padding",
    r"\[[\w.]*(pad\w*|0)\]\s*\*|\b(F|functional|np|numpy)\.pad\(|pad_or_trim|fix_length",
    r"\.(full|zeros)\(.*(len|samples|frames)",
)
DYNAMIC_PADDING = (r"pad_sequence|padding\s*=\s*(True|.longest)|DataCollator\w+\(|\.pad\(", *FIXED_PADDING)
PAD_TO_THE_LONGEST = (
    "pad each batch only to its longest row, in the `collate_fn`: with `pad_sequence`, or a tokenizer's `padding=True`"
)
GROUP_BY_LENGTH = "put rows of similar length into one batch with a batch sampler, or split the few long ones"


def check(loader: Loader, tokens: Tokens | None, source: SourceLines) -> Outcome:
    """Judges the inputs together, so that a short field beside a long one doesn't count for much."""
    fields = _inputs(loader, tokens)
    if not fields or fields[0].field.row_shape in REQUIRED_SHAPES:
        return None
    if len(fields[0].rows) < FEWEST_SAMPLES // 2:
        return Unchecked(CODE, TOO_FEW_SAMPLES)
    size = sum(sequences.size for sequences in fields)
    share = 1 - sum(sequences.content_size for sequences in fields) / size
    if share < NOTED_SHARE:
        return CODE
    worst = max(fields, key=lambda sequences: sequences.size - sequences.content_size)
    if len({row.length for row in worst.rows}) == 1:  # the zeros belong to the layout of a table, or the row is empty
        return Unchecked(CODE, "every row has the same length")
    avoidable = 1 - sum(map(_size_with_dynamic_padding, fields)) / size
    stride = worst.field.snapshots[0].stride
    width = round(median(row.width for row in worst.rows)) * stride
    length = round(median(row.length for row in worst.rows)) * stride
    unit = "steps" if worst.field.is_float else "tokens"
    evidence = (
        f"{worst.padding_share:.0%} of batch{worst.field.name} is padding: "
        f"a typical row has {length:,} {unit}, and is padded to {width:,}"
    )
    if avoidable >= AVOIDABLE_SHARE:
        is_a_fault = share >= FAULTY_SHARE
        place = source.find(*FIXED_PADDING)
        remedy = PAD_TO_THE_LONGEST
    else:
        is_a_fault = share >= FAULTY_SHARE_OF_DYNAMIC_PADDING
        place = source.find(*DYNAMIC_PADDING)
        has_one_width = len({row.width for row in worst.rows}) == 1
        remedy = f"{PAD_TO_THE_LONGEST}, and {GROUP_BY_LENGTH}" if has_one_width else GROUP_BY_LENGTH
    if is_a_fault and width > LONGEST_CHEAP_ROW:
        return fault(CODE, evidence, place, remedy)
    return remark(CODE, evidence, place, f"that is fine if the model needs this length; otherwise {remedy}")


def _inputs(loader: Loader, tokens: Tokens | None) -> list[Sequences]:
    """Returns the sequences that the model runs on. Captions and padded boxes cost little beside their images."""
    main = main_input(loader.fields)
    if tokens and (main is None or any(sequences.field is main for sequences in tokens.fields)):
        return [sequences for sequences in tokens.fields if sequences.field.values.min() >= 0]
    sequences = sequences_of(main, loader.fields) if main else None
    return [sequences] if sequences else []


def _size_with_dynamic_padding(sequences: Sequences) -> int:
    return sum(len(rows) * max(row.length for row in rows) for rows in sequences.batches if rows)
