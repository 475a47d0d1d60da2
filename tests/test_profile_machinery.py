"""Looking at the data disturbs no script and shows none of its samples, and a failure of ours costs only its part."""

from types import SimpleNamespace

from loaderbench.profile.failures import attempt, notes_on_failed_checks, noting_failure
from loaderbench.schema.findings import Code
from profiles import furnish, line_of, profile

SCRIPT = """
import torch
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

calls = []

def loss_of(scores, targets):
    calls.append(1)
    return torch.nn.functional.cross_entropy(scores.transpose(1, 2), targets)

model = torch.nn.Embedding(9, 9)
for ids in DataLoader(torch.randint(9, (16, 12)), 4, shuffle=True):
    checkpoint(loss_of, model(ids), ids, use_reentrant=False).backward()
print("calls:", len(calls))

list(DataLoader(range(32), 8, collate_fn=lambda rows: {f"patient_{row:04}": torch.rand(3) for row in rows}))
"""


def test_a_checkpointed_loss_is_not_run_again_and_keys_that_name_samples_are_not_shown(space, torch_python):
    (space.folder / "script.py").write_text(SCRIPT)
    result = profile(space, torch_python, "script.py")
    assert "calls: 8\n" in result["said"]
    assert "patient" not in str(result)
    assert result["notes"] == []
    assert [field["name"] for field in result["loaders"][1]["fields"]] == ["batch[*]"]


def test_a_crash_is_explained_though_its_process_catches_the_error(space, torch_python):
    result = profile(furnish(space), torch_python, "crashing.py", "spawned", status=1)
    [note] = result["notes"]
    assert f"IndexError at {line_of(space, 'crashing.py', 'cross_entropy')}" in note
    assert "the model has 4 outputs" in note


def test_a_failure_of_ours_is_told_by_its_type_alone():
    outcome = attempt(Code.NOT_FINITE, int, "secret")
    assert (outcome.code, outcome.message) == (Code.NOT_FINITE, "the check failed with ValueError")
    loader = SimpleNamespace(not_checked=[outcome])
    notes = notes_on_failed_checks([loader])
    with noting_failure(notes, "Drawing"):
        int("secret")
    assert notes == [
        "The check for not_finite failed, which is a fault in loaderbench.",
        "Drawing failed with ValueError, which is a fault in loaderbench.",
    ]
