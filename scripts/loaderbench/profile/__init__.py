"""`loaderbench profile`: watching a training script as it is. docs/profile-method.md has the method.

`session` runs one profile from start to end, `conclusions` works out each loader's result, and `types` is that result.

- `agent/` runs inside the user's script, and records events.
- `supervision/` starts the user's command, talks to the agent, and stops the command.
- `analysis/` turns the events into loaders, epochs and times.
- `checks/` looks for faults in the data that the loaders delivered.
- `looking_ahead` has the paused script read what the watch didn't reach.
- `tuning/` tries other loader settings, and `cure/` writes and verifies the patch.
- `output/` makes the terminal's text and the page.

The *watch* is the time in which the script runs unchanged and is recorded. After it, the script is paused for *trials*,
which are short runs of its Dataset under other loader settings, and is then stopped. A *reader* is a process of the
script that takes batches. A *fetch* is the making of one batch.
"""
