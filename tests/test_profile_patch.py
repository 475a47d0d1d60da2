"""From a loader's best change to a patch that `git apply` takes."""

import ast
import shlex
import subprocess
import time
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loaderbench.profile.cure.controls import TORCHS_CLASS, find_controls
from loaderbench.profile.cure.patch import remove_earlier_patch, write_patch
from loaderbench.profile.cure.plan import make_plan
from loaderbench.profile.output.help_rows import describe_gain
from loaderbench.profile.tuning.results import Fix
from loaderbench.profile.tuning.suggestions import describe_change

IMPORT = "from torch.utils.data import DataLoader\n"
PATCH = Path("results/report.patch")
NOTHING = ast.Constant(None)
EVERYTHING = {"workers": 4, "persistent": True, "loaderkit": True, "cache": "2GB"}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def loader_at(*places, role="training", **changes):
    stack = [str(Path(place).absolute()) for place in places]
    start = SimpleNamespace(site=stack[0], stack=stack, loader_class=TORCHS_CLASS, builder="", start_method="fork")
    vars(start).update(workers=0, persistent=False, prefetch=2, pinned=False, iterable=False, has_set_epoch=False)
    vars(start).update(state={}, instance=1, **changes)
    return SimpleNamespace(settings=start, role=role, ranks={0: []}, epochs=[SimpleNamespace(start=start, workers=[])])


def profile_of(changed, install_with=None):
    fixes = [Fix("", 2, 2, 2, "", 0, settings=changed, install_with=install_with)] if changed else []
    return SimpleNamespace(fixes=fixes, notes=[], timed_on_gpu=False)


def hand_over(loaders, profiles):
    """Writes the patch, and runs its `git apply`."""
    result = SimpleNamespace(patch=None, patch_lines=[], patch_commands=[], notes=[])
    write_patch(make_plan(loaders, profiles, began=time.time() + 1), PATCH, result)
    if result.patch:
        subprocess.run(shlex.split(result.patch_commands[-1]), check=True, capture_output=True)
    return result


def patched(content, changed, line=None, name="train.py", **start):
    """Returns the file after the patch. The loader is built at the line that has `L =`, unless another is given."""
    raw = content.encode() if isinstance(content, str) else content
    Path(name).write_bytes(raw)
    line = line or next(number for number, text in enumerate(raw.split(b"\n"), 1) if b"L =" in text)
    hand_over([loader_at(f"{name}:{line}", **start)], [profile_of(changed)])
    after = Path(name).read_bytes()
    return after.decode() if isinstance(content, str) else after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("L = DataLoader(d)", "L = DataLoader(d, num_workers=4)"),
        ("L = DataLoader(d, num_workers = 1)  # few\n", "L = DataLoader(d, num_workers = 4)  # few\n"),
        ("L = DataLoader(d, 8, True, None, None, 1)\n", "L = DataLoader(d, 8, True, None, None, 4)\n"),
        ("é = '日本'; L = DataLoader((d))\n", "é = '日本'; L = DataLoader((d), num_workers=4)\n"),
        ("L = DataLoader(\n\td,  # a, b)\n)\n", "L = DataLoader(\n\td,  # a, b)\n\tnum_workers=4,\n)\n"),
        ("L = DataLoader(\n  d  # data\n)\n", "L = DataLoader(\n  d,  # data\n  num_workers=4\n)\n"),
        ("L = DataLoader(\n    d, 8\n)\n", "L = DataLoader(\n    d, 8, num_workers=4\n)\n"),
        ("L = DataLoader(d, **more)\n", 'L = DataLoader(d, **{**more, "num_workers": 4})\n'),
        ("L = list(DataLoader[int](d))\n", "L = list(DataLoader[int](d, num_workers=4))\n"),
        ("Make = DataLoader\nL = Make(d)\n", "Make = DataLoader\nL = Make(d, num_workers=4)\n"),
    ],
)
def test_an_argument_is_set_in_the_style_of_its_call(before, after):
    assert patched(IMPORT + before, {"workers": 4}) == IMPORT + after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (IMPORT + "L = DataLoader(d)\n", "from loaderkit import DataLoader\nL = DataLoader(d)\n"),
        (
            "from torch.utils.data import DataLoader as DL, Dataset  # data\nL = DL(d)\n",
            "from loaderkit import DataLoader as DL\nfrom torch.utils.data import Dataset  # data\nL = DL(d)\n",
        ),
        (
            "from torch.utils.data import (\n    Dataset,\n    DataLoader,\n)\nL = DataLoader(d)\n",
            "from loaderkit import DataLoader\nfrom torch.utils.data import (\n    Dataset,\n)\nL = DataLoader(d)\n",
        ),
        (
            IMPORT + "L = DataLoader(d)\nV = DataLoader(v)\n",
            IMPORT + "import loaderkit\nL = loaderkit.DataLoader(d)\nV = DataLoader(v)\n",
        ),
        (
            "from __future__ import annotations\ndef f():\n    import torch\n    L = torch.utils.data.DataLoader(d)\n",
            "from __future__ import annotations\nimport loaderkit\ndef f():\n    import torch\n"
            "    L = loaderkit.DataLoader(d)\n",
        ),
        (
            '"""Doc."""\n@main\ndef f():\n    from torch.utils import data\n    L = data.DataLoader(d)\n',
            '"""Doc."""\nimport loaderkit\n@main\ndef f():\n    from torch.utils import data\n'
            "    L = loaderkit.DataLoader(d)\n",
        ),
        (
            "import functools, torch\nmake = functools.partial(torch.utils.data.DataLoader)\nL = make(d)\n",
            "import functools, torch\nimport loaderkit\nmake = functools.partial(loaderkit.DataLoader)\nL = make(d)\n",
        ),
    ],
)
def test_only_the_checked_loader_becomes_loaderkits(before, after):
    assert patched(before, {"loaderkit": True}) == after


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_any_style_keeps_its_comments_and_gets_the_change(data):
    def choose(*options):
        return data.draw(st.sampled_from(options))

    imports, name = choose(
        (IMPORT, "DataLoader"),
        ("import torch\n", "torch.utils.data.DataLoader"),
        ("import torch.utils.data as tud; import os\n", "tud.DataLoader"),
        ("from torch.utils.data import Dataset, DataLoader\n", "DataLoader"),
        ("from torch.utils.data import (  # é\n  DataLoader,  # it\n  Subset)\n", "DataLoader"),
    )
    arguments = [choose("d", "(d)", "f('é,)#')"), *choose([], ["8"], ["num_workers=1", "shuffle=(True)"], ["**more"])]
    gaps = ("", " ", "\n\t", "  # a, é)\n    ", "\n\n")
    call = choose(*gaps) + ",".join(choose(*gaps) + argument + choose(*gaps) for argument in arguments)
    call += choose("", ",", ",\n", ", # end\n")
    encoding, heading = choose(("utf-8", ""), ("utf-8-sig", ""), ("latin-1", "# coding: latin-1\n"))
    body = choose("L = {}", "if 'é':\n\tL = {}", "\f\nx = 'é'; L = {}  # last").format(f"{name}({call})")
    newline = choose("\n", "\r\n")
    before = (heading + imports + body + choose("", "\n", "\nrest = 1")).replace("\n", newline)

    after = patched(before.encode(encoding), EVERYTHING).decode(encoding)
    [call] = [
        node for node in ast.walk(ast.parse(after)) if "DataLoader" in ast.unparse(getattr(node, "func", NOTHING))
    ]
    call.func = ast.Name("capture")
    scope = {"capture": lambda *_, **options: options, "d": 0, "f": str, "more": {"num_workers": 0}}
    options = eval(ast.unparse(call), scope)
    assert options.items() >= {"num_workers": 4, "persistent_workers": True, "cache": "2GB"}.items()
    assert "import loaderkit" in after or "from loaderkit import DataLoader" in after
    assert after.count("#") == before.count("#")
    assert after.count("\n") == after.count(newline)
    assert after.endswith("\n") == before.endswith("\n")


FLAGGED = f"""{IMPORT}parser.add_argument("-j", "--load-workers", dest="jobs", type=int)
def make(workers):
    L = DataLoader(d, num_workers=workers)
make(args.jobs)
"""


def test_a_flag_is_named_and_never_overwritten():
    Path("train.py").write_text(FLAGGED)
    profile = profile_of({"workers": 4, "persistent": True, "prefetch": 8})
    hand_over([loader_at("train.py:4", "train.py:5")], [profile])
    guarded = "num_workers=workers, persistent_workers=workers > 0, prefetch_factor=8 if workers > 0 else None)"
    assert guarded in Path("train.py").read_text()
    assert profile.notes == ["For the whole gain, run the patched script with `--load-workers 4`."]


@pytest.mark.parametrize(
    ("code", "start", "change"),
    [
        ("L = DataLoader(d, num_workers=cfg.n // 2)", {}, "num_workers=4 (through `cfg.n // 2`)"),
        ("L = DataLoader(d, **cfg)", {"workers": 1}, "num_workers=4 (through `cfg['num_workers']`)"),
        ("L = DataLoader(d, **kw)\nkw = dict(num_workers=a.n)\np.add_argument('--n')", {}, "--n 4"),
        ("@click.option('--n')\ndef main(n): L = DataLoader(d, num_workers=n)", {}, "--n 4"),
        ("L = trainer.train()", {"builder": "transformers"}, "dataloader_num_workers=4"),
        ("L = model.train(workers=2)", {"builder": "ultralytics", "loader_class": "ultralytics.Own"}, "workers=4"),
        ("L = create_loader(d, num_workers=a.j)\np.add_argument('-j')", {"builder": "timm"}, "-j 4"),
        ("L = DataLoader(a); V = DataLoader(b)", {}, "num_workers=4"),
        ("L = DataLoader(*arguments)", {}, "num_workers=4"),
    ],
)
def test_what_the_call_does_not_hold_is_named_and_not_patched(code, start, change):
    assert patched(IMPORT + code, {"workers": 4}, **start) == IMPORT + code
    loader = loader_at(f"train.py:{3 if code.startswith('@') else 2}", **start)
    assert describe_change(loader, find_controls(loader, is_on_gpu=True), {"workers": 4}) == change
    assert not PATCH.exists()


@pytest.mark.parametrize(("ranks", "change"), [(1, "--jobs 4"), (2, "num_workers=4 (through `args.jobs`)")])
def test_a_flag_that_is_divided_among_ranks_is_not_given_one_ranks_value(ranks, change):
    code = "L = DataLoader(d, num_workers=args.jobs)\np.add_argument('--jobs')\nargs.jobs = int(args.jobs / gpus)"
    Path("train.py").write_text(IMPORT + code)
    loader = loader_at("train.py:2")
    loader.ranks = {rank: [] for rank in range(ranks)}
    assert describe_change(loader, find_controls(loader, is_on_gpu=False), {"workers": 4}) == change


@pytest.mark.parametrize(
    ("arguments", "persistent", "needs_workers"),
    [
        ("num_workers=args.n", False, False),
        ("num_workers=args.n, prefetch_factor=2", False, True),
        ("num_workers=2, persistent_workers=True, prefetch_factor=2", True, False),
        ("num_workers=2, persistent_workers=args.keep", True, True),
    ],
)
def test_the_workers_stay_if_torch_would_refuse_the_call_without_them(arguments, persistent, needs_workers):
    Path("train.py").write_text(f"{IMPORT}L = DataLoader(d, {arguments})")
    loader = loader_at("train.py:2", workers=2, persistent=persistent)
    assert find_controls(loader, is_on_gpu=False).needs_workers == needs_workers


def test_a_subclass_takes_torchs_arguments_and_is_never_swapped():
    monai = {"builder": "monai", "loader_class": "monai.data.thread_buffer.ThreadDataLoader"}
    assert patched("L = monai.data.ThreadDataLoader(d)", {"workers": 4}, **monai).endswith("(d, num_workers=4)")
    assert not {"loaderkit", "cache"} & set(find_controls(loader_at("train.py:1", **monai), False).by_field)


@pytest.mark.parametrize(
    ("constructor", "is_patched"),
    [
        ("pass", True),
        ("def __init__(self, *args, **kwargs): super().__init__(*args, **kwargs)", True),
        ("def __init__(self, data): super().__init__(data)", False),
        ("def __init__(self, *args, **kwargs): super().__init__(*args, num_workers=0, **kwargs)", False),
    ],
)
def test_the_users_subclass_is_patched_only_if_it_hands_its_arguments_on(constructor, is_patched):
    before = f"{IMPORT}class Mine(DataLoader):\n    {constructor}\nL = Mine(d)"
    assert patched(before, {"workers": 4}, loader_class="__main__.Mine").endswith("num_workers=4)") == is_patched


def test_ultralytics_on_a_cpu_allows_no_change():
    loader = loader_at("cell 3:5", builder="ultralytics", loader_class="ultralytics.data.build.InfiniteDataLoader")
    assert "on a CPU" in find_controls(loader, is_on_gpu=False).obstacle


def test_a_notebook_gets_every_trial_and_no_patch():
    loader = loader_at("cell 3:5")
    assert {"loaderkit", "workers"} <= set(find_controls(loader, is_on_gpu=False).by_field)
    assert hand_over([loader], [profile_of(EVERYTHING)]).patch is None


def test_no_workers_take_the_arguments_that_need_them_along():
    before = IMPORT + "L = DataLoader(d, num_workers=2, prefetch_factor=2, timeout=9)"
    assert patched(before, {"workers": 0}, workers=2).endswith("num_workers=0, prefetch_factor=None, timeout=0)")


def test_a_line_that_also_builds_a_stream_gets_no_more_workers():
    Path("train.py").write_text(IMPORT + "def make(d):\n    return DataLoader(d)\nmake(a)\nmake(b)\n")
    loaders = [loader_at("train.py:3"), loader_at("train.py:3", role="validation", iterable=True)]
    profiles = [profile_of({"workers": 4}), profile_of(None)]
    assert find_controls(loaders[0], is_on_gpu=False).is_shared
    assert hand_over(loaders, profiles).patch is None
    assert "IterableDataset" in profiles[0].notes[0]


def test_two_loaders_of_one_file_share_the_import():
    Path("train.py").write_text(IMPORT + "L = DataLoader(a)\nV = DataLoader(b)\n")
    hand_over([loader_at("train.py:2"), loader_at("train.py:3")], [profile_of({"loaderkit": True})] * 2)
    assert Path("train.py").read_text() == "from loaderkit import DataLoader\nL = DataLoader(a)\nV = DataLoader(b)\n"


@pytest.mark.parametrize("in_a_repository", [False, True])
@pytest.mark.parametrize("name", ["train.py", "../lib/my données.py", 'deep/a"b.py'])
def test_the_printed_command_applies_the_patch(tmp_path, monkeypatch, in_a_repository, name):
    if in_a_repository:
        subprocess.run(["git", "init", "-q"], check=True)
    (tmp_path / "sub" / name).resolve().parent.mkdir(parents=True)
    (tmp_path / "sub").mkdir(exist_ok=True)
    monkeypatch.chdir(tmp_path / "sub")
    assert patched(IMPORT + "L = DataLoader(d)\n", {"workers": 4}, name=name).endswith("(d, num_workers=4)\n")


def test_the_shown_lines_hold_no_credential_and_the_wheel_is_there():
    Path("train.py").write_text(IMPORT + "KEY = 'hunter1'\nL = DataLoader(D('s3://me:hunter2@b', token='hunter3'))\n")
    result = hand_over([loader_at("train.py:3")], [profile_of(EVERYTHING, install_with="pip install")])
    assert "hunter" not in str(result.patch_lines)
    assert result.patch_lines[:3] == ["train.py", f"-{IMPORT.strip()}", "+from loaderkit import DataLoader"]
    assert "loaderkit/dataloader/loader.py" in zipfile.ZipFile(result.patch_commands[0].split()[-1]).namelist()


def test_only_an_earlier_patch_of_ours_is_removed():
    patched(IMPORT + "L = DataLoader(d)", {"workers": 4})
    remove_earlier_patch(PATCH)
    assert not PATCH.exists()
    PATCH.write_text("mine")
    remove_earlier_patch(PATCH)
    assert PATCH.exists()


def test_a_gain_that_is_cut_to_the_limit_claims_no_interval():
    def fix(gain_low):
        return Fix(change="", gain=2, gain_low=gain_low, gain_high=2, line="", waiting_fraction=0)

    assert describe_gain(fix(gain_low=1.8)) == "2.00× as fast (95%: 1.80 to 2.00)"
    assert describe_gain(fix(gain_low=2)) == "up to 2.00× as fast, which would end the waiting"
