"""Keeping the agent out of `torch.compile`, which would trace it and warn about it."""

from __future__ import annotations

import functools
from typing import Any

import torch


def never_compiled(function: Any) -> Any:
    """Hides a function from `torch.compile`. The function then takes only positional arguments."""
    disabled = torch._disable_dynamo(function)
    is_compiling = torch.compiler.is_compiling
    get_tracer = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", lambda: None)  # a later torch has it

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        if is_compiling() or get_tracer():
            return disabled(*arguments)
        return function(*arguments)

    return call
