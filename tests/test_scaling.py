"""What the tables say of several ranks and nodes, from made-up records."""

from dataclasses import replace

import pytest

GRID = {"dataset": "noise", "loader": ["pytorch", "webdataset"], "nodes": 2, "ranks": 2}


def test_efficiency_and_the_slowest_rank(space, report):
    def as_two_ranks(result):
        """Of the runs at 1,500 a second, in which the first rank waits for the second for half of the time."""
        [timeline], gap = result.ranks, result.window.seconds / result.window.steps
        if gap == pytest.approx(64 / 1500):
            result.ranks = [replace(timeline, samples=[32] * 20, held_s=[held] * 20) for held in (gap / 2, gap / 10)]

    space.write({"e": GRID}, turns=False, repeats=2)
    summary = report(
        lambda cell: 1500 / 0.99 if cell.nodes == 2 else 1000 / 0.99,
        change=as_two_ranks,
        cluster={"gpus_per_node": 0},
        figures=True,
        render=False,
    )
    spread, alone = summary.query("nodes == 2"), summary.query("nodes == 1")
    assert list(spread.efficiency) == pytest.approx([0.75, 0.75])
    assert (spread.efficiency_low < 0.75).all() and alone.efficiency.isna().all()
    first = space.table("runs").query("nodes == 2 and repeat == 1")
    assert (list(first.slowest_rank), list(first.slowest_rank_samples_per_s)) == (
        [1, 1],
        pytest.approx([750 / 0.9] * 2),
    )
    assert "75% efficient (" in (space.results / "ranking.txt").read_text()
    assert (space.results / "figures" / "scaling.png").exists()
