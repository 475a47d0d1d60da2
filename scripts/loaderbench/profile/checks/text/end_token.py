"""The check that a language model's end token counts in the loss. A model that never learns it never stops."""

from collections import Counter

import numpy as np

from loaderbench.profile.analysis.loaders import TRAINING, Loader
from loaderbench.profile.analysis.padding import Sequences
from loaderbench.profile.analysis.tokens import Tokens
from loaderbench.profile.checks.outcomes import TOO_FEW_SAMPLES, Outcome, fault, remark
from loaderbench.profile.checks.text.source_lines import SourceLines
from loaderbench.profile.types import Unchecked
from loaderbench.schema.findings import Code

CODE = Code.END_TOKEN_MASKED
FEWEST_ENDS = 4
NEARLY_ALL = 0.9
SHORTEST_RUN = 2.5  # of targets that count; masked language modelling has about 1.2
FEWEST_WORDS = 20  # different targets; tags for each token have fewer
MASKING = (r"==[^=].*(-100|ignore)|-100.*[=!]=|!=.*-100", r"DataCollatorFor(Language|Completion)\w+\(", r"-100")
IGNORING = r"ignore_index\s*=\s*(?!-)"
SHARING = r"pad_token(_id)?\s*=.*eos"
MASK_BY_POSITION = (
    "mask the padding by its position and not by its id, as with `labels[attention_mask == 0] = -100`, "
    "or give padding a token of its own"
)


def check(loader: Loader, tokens: Tokens, source: SourceLines) -> Outcome:
    if loader.role != TRAINING or not _generates_text(tokens):
        return None
    # The inputs show the end token where a copy of them has it masked.
    is_a_copy = tokens.targets is None or tokens.shift is not None
    text = tokens.inputs if is_a_copy or not tokens.targets else tokens.targets
    vocabulary = tokens.vocabulary_of(text)
    end_id = vocabulary.end_id if vocabulary else None
    if end_id is None:
        end_id = _guess_end_token(text)
    if end_id is None:
        return Unchecked(CODE, "no end token is known")
    special_ids = vocabulary.special_ids if vocabulary else []
    turn_end = _usual_last_token(text)  # a chat template may end with a token of its own
    end_ids = [end_id, turn_end] if turn_end in special_ids else [end_id]
    if _any_counts(end_ids, tokens):
        sees_the_loss = tokens.losses and all(loss.is_reduced for loss in tokens.losses)
        is_certain = sees_the_loss or text.pad_value != end_id or _marks_ignored_targets(tokens)
        return CODE if is_certain else Unchecked(CODE, "it was not seen which tokens the loss ignores")

    seen = sum(int(np.isin(row.content[1:], end_ids).sum()) for row in text.rows)
    padded = sum(row.length < row.width for row in text.rows)
    is_the_padding = text.pad_value == end_id or end_id in tokens.ignored_ids
    if seen < FEWEST_ENDS and padded < FEWEST_ENDS:
        return Unchecked(CODE, TOO_FEW_SAMPLES)
    append = "" if seen >= FEWEST_ENDS else "see that each text ends with the end token, and "
    if end_id in tokens.ignored_ids:
        evidence = f"The loss ignores the end token (id {end_id}), so the model never learns to stop"
        remedy = f"{append}give padding an id of its own, and make that the loss's `ignore_index`"
        return fault(CODE, evidence, source.find(IGNORING, SHARING), remedy)
    if seen >= FEWEST_ENDS or (is_the_padding and not text.has_mask):
        evidence = f"The end token (id {end_id}) counts in the loss in none of {len(text.rows):,} rows"
        if is_the_padding:
            evidence += ", as it is also the padding"
        return fault(CODE, evidence, source.find(*MASKING, SHARING), append + MASK_BY_POSITION)
    evidence = f"No row's targets have the end token (id {end_id}), so the model never learns to stop"
    advice = "that is fine if it need not stop by itself; otherwise append the end token to each text"
    if is_the_padding:
        advice += f", and {MASK_BY_POSITION}"
    return remark(CODE, evidence, source.find(r"tok\w*(\.encode)?\(", SHARING), advice)


def _generates_text(tokens: Tokens) -> bool:
    """Returns whether the model learns to continue a text, and not to fill in gaps or to tag tokens."""
    if tokens.losses and max(loss.mean_run for loss in tokens.losses) < SHORTEST_RUN:
        return False
    if tokens.shift is not None:
        return True
    if tokens.targets is None:  # the loop makes the targets
        predicted = {token for loss in tokens.losses for token in loss.counted_ids}
        return len(predicted) >= FEWEST_WORDS and np.isin(list(predicted), tokens.inputs.field.values).mean() > 1 / 2
    values = tokens.targets.field.values
    is_a_text = len(np.unique(values)) >= FEWEST_WORDS and all((row.content >= 0).all() for row in tokens.targets.rows)
    if not is_a_text or not tokens.are_aligned:
        return is_a_text
    pairs = zip(tokens.inputs.rows, tokens.targets.rows, strict=False)
    return len({source.length - target.length for source, target in pairs}) > 2  # tags are as long as their text


def _usual_last_token(text: Sequences) -> int | None:
    """Returns the token that ends nearly all rows that are not cut off."""
    rows = [row for row in text.rows if 0 < row.length < row.width]
    if len(rows) < FEWEST_ENDS:
        return None
    token, count = Counter(row.content[-1].item() for row in rows).most_common(1)[0]
    return token if count >= NEARLY_ALL * len(rows) else None


def _guess_end_token(text: Sequences) -> int | None:
    """Returns the usual last token, unless it also comes within the rows, as a full stop does."""
    token = _usual_last_token(text)
    within = sum(bool((row.content[1:-1] == token).any()) for row in text.rows)
    return token if within <= (1 - NEARLY_ALL) * len(text.rows) else None


def _marks_ignored_targets(tokens: Tokens) -> bool:
    return tokens.targets is not None and tokens.targets.field.values.min() < 0


def _any_counts(ids: list[int], tokens: Tokens) -> bool:
    """Returns whether one of the ids is a target that counts. The loss has the last word, as the loop may mask more."""
    in_the_batch = False
    if tokens.targets:
        values = np.concatenate([row.values[1:] for row in tokens.targets.rows])
        in_the_batch = bool(np.isin(values[tokens.counts(values)], ids).any())
    in_the_loss = any(token in ids for loss in tokens.losses for token in loss.counted_ids)
    if in_the_batch and tokens.losses and not in_the_loss:
        # The loss was seen for only a few batches, which may lack a rare token.
        rows = tokens.targets.rows if tokens.targets else []
        return sum(bool(np.isin(row.values, ids).any()) for row in rows) < NEARLY_ALL * len(rows)
    return in_the_batch or in_the_loss
