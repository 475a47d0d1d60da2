"""A large dataset is converted on every core, into stores that deliver the same."""

import pytest

from loaderkit.parallel import MANY_IMAGES, batched, in_processes


def test_processes_keep_the_order_and_take_only_a_little_ahead():
    taken = []

    def items():
        for item in range(100):
            taken.append(item)
            yield item

    with in_processes(lambda some: [abs(each) for each in some], 2) as run:
        results = run(batched(items(), lambda: 3))
        assert (next(results), len(taken)) == ([0, 1, 2], 15)
        assert [each for some in results for each in some] == list(range(3, 100))


@pytest.mark.release
def test_stores_that_several_processes_wrote_pass_the_audit(space):
    loaders = ["pytorch", "webdataset", "datasets", "squirrel", "litdata", "ffcv"]
    grid = {"dataset": "large", "loader": loaders, "filter": 3, "workers": 0}  # a filter goes by the store's index
    space.write({"e": grid}, datasets={"large": {"kind": "random", "samples": MANY_IMAGES, "size": 8}}).run("audits")
    found = {
        each["cell"]["loader"]: (each["result"]["status"], each["result"]["delivered"])
        for each in space.records("audits")
    }
    assert found == dict.fromkeys(loaders, ("ok", MANY_IMAGES // 20))
