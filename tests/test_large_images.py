"""An image that is larger than one of Hub's chunks."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import standins
from loaderbench.report.outcomes import audit_of


@pytest.mark.release
@pytest.mark.parametrize("loader", ["hub"])
def test_a_jpeg_of_over_16_mb_keeps_its_bytes(space, loader):
    large = standins.photo_folder(space.folder / "photos") / "cats" / "large.jpg"
    noise = np.random.default_rng(0).integers(0, 256, (2100, 2100, 3), np.uint8)
    Image.fromarray(noise).save(large, quality=100, subsampling=0)
    assert large.stat().st_size > 16 * 2**20
    grid = {"dataset": "photos", "loader": loader, "recipe": "tuned", "workers": 0, "batch_size": 8}
    space.write({"e": grid}, datasets={"photos": {"kind": "folder", "path": "photos", "size": 32}})
    output = space.audit(succeeds=None)
    plan = space.plan()
    [row] = plan.rows
    stored = [path.read_bytes() for path in Path(plan.jobs[row.audit].store).rglob("*") if path.is_file()]
    assert any(large.read_bytes() in content for content in stored), "it was encoded again"
    assert audit_of(plan, row.audit).status == "ok", output
