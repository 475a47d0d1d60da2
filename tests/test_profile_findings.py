"""Each finding has a faulty loader that raises it, and a corrected one that doesn't."""

from functools import cache

import pytest

from profiles import TORCHRUN, by_case, cases_in, codes, expected_of, furnish, line_of, profile
from workspace import Workspace

CASES = [(script, case) for script in ("faults.py", "delivery.py", "ranks.py") for case in cases_in(script)]
# These take an epoch with one worker, and slow steps to keep other trials from running.
TRIAL_CASES = [pytest.param("twice.py", case, marks=pytest.mark.slow) for case in cases_in("twice.py")]
CODES = ["duplicates_across_workers", "duplicates_across_ranks", "same_order_every_epoch", "poorly_shuffled"]
CODES += ["same_randomness_across_workers", "uneven_ranks", "memory_growth"]
CODES += ["samples_never_come", "shared_open_file", "stale_dataset", "replayed_batches"]
CODES += ["same_randomness_every_epoch", "same_randomness_across_ranks"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return furnish(Workspace(tmp_path_factory.mktemp("findings")))


@pytest.fixture(scope="module")
def loaders(folder, torch_python):
    @cache
    def of(script):
        launcher = TORCHRUN if script == "ranks.py" else []
        options = "--budget=10m" if script == "twice.py" else "--budget=10m --watch-only"
        found = profile(folder, torch_python, *launcher, script, options=options)
        assert (found["ending"], found["notes"], len(found["loaders"])) == ("finished", [], len(cases_in(script)))
        return by_case(found, script)

    return of


@pytest.mark.parametrize(("script", "case"), CASES + TRIAL_CASES)
def test_a_loader_has_its_own_fault_and_no_other(loaders, script, case):
    assert codes(loaders(script)[case]) == expected_of(case)


@pytest.mark.parametrize("code", CODES)
def test_each_check_is_both_failed_and_passed(loaders, code):
    assert any(code in codes(loaders(script)[case]) for script, case in CASES)
    assert any(code in loaders(script)[case]["passed"] for script, case in CASES if case.startswith("fine_"))


@pytest.mark.parametrize(
    ("case", "script", "line", "evidence"),
    [
        ("duplicates_across_workers", "common.py", "def __iter__", "the same 256 samples in the same order"),
        ("same_order_every_epoch", "common.py", "for _ in loader", "`sampler.set_epoch(epoch)`"),
        ("poorly_shuffled", "faults.py", "Indexed(), batch_size=16), epochs=1", "`shuffle=True`"),
        ("same_randomness_across_workers", "faults.py", "default_rng(0)", "`dataset.make.generator`"),
        ("same_randomness_across_workers__by_pythons_seed", "faults.py", ": random.seed(1)", "from `random`"),
        ("memory_growth", "common.py", "def __getitem__", "was still growing"),
    ],
)
def test_a_finding_has_its_evidence_and_its_line(folder, loaders, case, script, line, evidence):
    [finding] = loaders("faults.py")[case]["findings"]
    assert f"At {line_of(folder, script, line)}," in finding["message"]
    assert evidence in finding["message"]


@pytest.mark.parametrize(
    ("case", "line", "evidence"),
    [
        ("shared_open_file", "self.file = open", "`dataset.file`"),
        ("stale_dataset__by_a_new_transform", "Subset(data, range(64))", "`dataset.dataset.transform.factor`"),
        ("replayed_batches__from_a_list", "batches = list(", "96 backward passes"),
        ("samples_never_come__by_a_wrong_world", "(data, 16, sampler=sampler)", "only 64 of 256 samples"),
    ],
)
def test_a_finding_of_delivery_has_its_evidence_and_its_line(folder, loaders, case, line, evidence):
    [finding] = loaders("delivery.py")[case]["findings"]
    assert finding["line"] == line_of(folder, "delivery.py", line)
    assert evidence in finding["evidence"]


@pytest.mark.parametrize(
    ("script", "case", "code"),
    [
        ("delivery.py", "fine_file_behind_a_lock", "shared_open_file"),
        ("delivery.py", "fine_limit_on_the_length", "samples_never_come"),
        ("ranks.py", "fine_equal_seeds_on_other_samples", "same_randomness_across_ranks"),
    ],
)
def test_what_may_be_meant_is_a_note(loaders, script, case, code):
    assert any(code in note for note in loaders(script)[case]["notes"])


@pytest.mark.slow
def test_faults_that_the_watch_does_not_reach_are_found(folder, torch_python):
    found = profile(folder, torch_python, "late_change.py", options="--budget=10s")
    assert list(map(codes, found["loaders"])) == [["samples_never_come"], ["stale_dataset"], ["stale_dataset"], []]
    assert line_of(folder, "late_change.py", "assigned.size = 2") in found["loaders"][1]["findings"][0]["evidence"]


def test_what_was_not_seen_is_not_checked(loaders):
    one_epoch, random = (loaders("faults.py")[case] for case in ("poorly_shuffled", "fine_random_windows"))
    assert {"code": "same_order_every_epoch", "message": "it takes two epochs"} in one_epoch["not_checked"]
    assert "poorly_shuffled" in {each["code"] for each in random["not_checked"]} - set(random["passed"])


def test_a_validation_loader_may_be_in_order(loaders):
    loader = loaders("faults.py")["fine_validation_in_order"]
    assert (loader["role"], loader["epochs"]) == ("validation", 2)  # though it is built twice
    assert "poorly_shuffled" not in loader["passed"]
