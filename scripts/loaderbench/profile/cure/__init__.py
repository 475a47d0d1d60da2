"""Handing a change over to the user: where to make it, the patch that makes it, and `--verify`.

- Reading their code: `source` reads a file, `loader_call` finds the call that builds a loader, `controls` tells how
  each setting is set, and `flags` follows a value to the command line.
- The patch: `plan` divides a change into what is patched and what is not, `edits` rewrites a call, and `diffs` and
  `patch` write the result for `git apply`.
- `verification` runs the changed script in the copy that `working_copy` makes, and `loss_comparison` judges its losses.
"""
