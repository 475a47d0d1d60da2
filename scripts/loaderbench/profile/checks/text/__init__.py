"""The checks of batches of tokens. That of padding also applies to waveforms and sequences of features."""

from loaderbench.profile.analysis.loaders import Loader
from loaderbench.profile.analysis.tokens import tokens_of
from loaderbench.profile.checks.context import Context
from loaderbench.profile.checks.outcomes import Outcome
from loaderbench.profile.checks.text import end_token, mostly_padding, mostly_truncated
from loaderbench.profile.checks.text.source_lines import SourceLines
from loaderbench.profile.failures import attempt


def run_checks(loader: Loader, context: Context) -> list[Outcome]:
    tokens = tokens_of(loader, context.recording)
    source = SourceLines(loader, context.recording)
    outcomes = [attempt(mostly_padding.CODE, mostly_padding.check, loader, tokens, source)]
    if tokens:
        outcomes.append(attempt(mostly_truncated.CODE, mostly_truncated.check, tokens, context.recording, source))
        outcomes.append(attempt(end_token.CODE, end_token.check, loader, tokens, source))
    return outcomes
