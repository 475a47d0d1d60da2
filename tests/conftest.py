import os
from functools import partial

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

pytest.register_assert_rewrite("workspace")


@pytest.fixture(autouse=True, scope="session")
def no_real_aws_account():
    """No test may find the developer's own credentials or endpoint."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(
        AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull, AWS_EC2_METADATA_DISABLED="true"
    )


@pytest.fixture
def space(tmp_path):
    from workspace import Workspace

    workspace = Workspace(tmp_path)
    yield workspace
    for process in workspace.processes():
        process.kill()


@pytest.fixture
def report(space, monkeypatch):
    import madeup

    return partial(madeup.report, space, monkeypatch)
