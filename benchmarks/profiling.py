"""Check `loaderbench profile` against scripts whose costs are known: its overhead, figures, lines and gains."""

import argparse
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from harness import ROOT, working_folder
from tabulate import tabulate

from loaderbench.report.statistics import mean_interval

SCRIPT = Path(__file__).resolve().with_name("known_costs.py")
PLANTED_LINES = SCRIPT.with_name("planted_lines.py")
ORDINARY_TRAINING = SCRIPT.with_name("ordinary_training.py")
PROFILE = [str(ROOT / "run"), "loaderbench", "profile", "--json=profile.json"]
WITH_LOADERKIT = os.environ | {"PYTHONPATH": str(ROOT / "loaderkit" / "src")}  # for the runs with a change
TORCHS_KEYWORDS = {
    "workers": "num_workers",
    "persistent": "persistent_workers",
    "prefetch": "prefetch_factor",
    "in_order": "in_order",
    "cache": "cache",
}
STAGE_MS = {"Cheap": 0.25, "Costly": 2, "rest of Known.__getitem__": 0.5, "collating": 0.2}
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
# The overhead is measured in pairs of processes, which take short turns.
PAIRS = 3
TURNS = 100
TURN_S = 0.1
# Left alone, glibc returns memory in one process and keeps it in the next, which changes their speeds by 5%.
STEADY_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": "33554432", "MALLOC_TRIM_THRESHOLD_": "1000000000"}

Case = dict[str, Any]  # the argument of known_costs.py
Rows = Iterator[dict[str, Any]]


def workers(count: int, **options: object) -> Case:
    return {"loader": {"num_workers": count, **options}}


def output_of(command: list[str], has_loaderkit: bool = False) -> str:
    variables = WITH_LOADERKIT if has_loaderkit else None
    return subprocess.run(command, env=variables, capture_output=True, text=True, check=True).stdout


def last_profile() -> dict[str, Any]:
    return json.loads(Path("profile.json").read_text())


class SuspendedScript:
    """A training script that runs only during its turns, from its first batch on."""

    def __init__(self, command: list[str], progress_file: Path) -> None:
        self.progress_file = progress_file
        progress_file.unlink(missing_ok=True)
        self.process = subprocess.Popen(
            command,
            env=os.environ | STEADY_ALLOCATOR | {"TMPDIR": str(Path.cwd())},
            start_new_session=True,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        while not self._batches():
            time.sleep(0.005)
        os.killpg(self.process.pid, signal.SIGSTOP)
        self.batches_at_start = self._batches()
        self.seconds = 0.0

    def take_turn(self) -> None:
        began = time.perf_counter()
        os.killpg(self.process.pid, signal.SIGCONT)
        time.sleep(TURN_S)
        os.killpg(self.process.pid, signal.SIGSTOP)
        self.seconds += time.perf_counter() - began

    def finish(self) -> float:
        """Kills the script, and returns its batches per second."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        return (self._batches() - self.batches_at_start) / self.seconds

    def _batches(self) -> int:
        if not self.progress_file.exists():
            return 0
        return int.from_bytes(self.progress_file.read_bytes(), sys.byteorder)


class Bench:
    def __init__(self, python: str, photos: Path, only: str) -> None:
        self.python = python
        self.photos = {"photos": str(photos.resolve())}
        self.only = only

    def chosen(self, cases: dict[str, Case]) -> list[tuple[str, Case]]:
        return [(name, case) for name, case in cases.items() if re.search(self.only, name)]

    def command(self, case: Case, profile_options: Sequence[str] = ()) -> list[str]:
        """Returns the script's command. It runs under `profile` if options for that are given."""
        launcher = TORCHRUN if "ranks" in case else []
        script = [self.python, *launcher, str(SCRIPT), json.dumps(case)]
        if not profile_options:
            return script
        return [*PROFILE, *profile_options, "--", *script]

    def stopwatch(self, case: Case, profile_options: Sequence[str] = ()) -> dict[str, float]:
        """Runs the script, and returns what its own stopwatch says."""
        printed = output_of(self.command(case, profile_options), has_loaderkit=bool(case.get("loaderkit")))
        return json.loads(re.findall("stopwatch (.*)", printed)[0])

    def profile(self, case: Case, *options: str) -> dict[str, Any]:
        """Returns the profile of the script's loader, with the script's own figures as `stopwatch`."""
        stopwatch = self.stopwatch(case, ["--budget=8s", *options])
        return last_profile()["loaders"][0] | {"stopwatch": stopwatch}

    def overhead(self) -> Rows:
        """Measures the overhead with no training step to hide it."""
        cases: dict[str, Case] = {
            "photos, 2 workers": self.photos | {"copies": 100} | workers(2),
            "photos, no workers": self.photos | {"copies": 100},
            "photos, 2 workers, epochs of half a second": self.photos | workers(2),
            "0.1 ms samples, batch 16, no workers": {"cpu_ms": 0.1},
        }
        for name, case in self.chosen(cases):
            slowdown = mean_interval([self._slowdown(case, number % 2 == 0) for number in range(PAIRS)])
            interval = f"{slowdown.low - 1:+.1%} to {slowdown.high - 1:+.1%}"
            yield {"script": name, "overhead": f"{slowdown.value - 1:+.1%}", "95%": interval}

    def _slowdown(self, case: Case, is_watched_first: bool) -> float:
        """Interleaves a watched and a plain copy of the script, and returns how many times as fast the plain one is."""
        sides = ["watched", "plain"] if is_watched_first else ["plain", "watched"]
        scripts = {}
        for side in sides:
            command = self.command(case | {"progress": side}, ["--budget=1h"] if side == "watched" else [])
            if "loader" not in case:  # one core may be slower than another
                command = ["taskset", "-c", "0", *command]
            scripts[side] = SuspendedScript(command, Path(side))
        for _ in range(TURNS):
            for script in scripts.values():
                script.take_turn()
        return scripts["plain"].finish() / scripts["watched"].finish()

    def waiting(self) -> Rows:
        """Compares the share of waiting with the script's own stopwatch."""
        cases: dict[str, Case] = {
            "no workers": {"storage_ms": 2, "step_ms": 30},
            "2 workers that fall behind": {"storage_ms": 5, "step_ms": 25} | workers(2),
            "2 workers that keep up": {"storage_ms": 2, "step_ms": 40} | workers(2),
            "short epochs": {"storage_ms": 2, "step_ms": 30, "samples": 160} | workers(2),
            "2 ranks": {"storage_ms": 4, "step_ms": 20, "ranks": 2} | workers(1),
        }
        for name, case in self.chosen(cases):
            plain = self.stopwatch(case | {"seconds": 6})
            loader = self.profile(case | {"seconds": 6}, "--watch-only", "--budget=1m")
            yield {
                "script": name,
                "unwatched": f"{plain['waiting']:.1%}",
                "profile": f"{loader['waiting_fraction']:.1%}",
                "points": f"{100 * (loader['waiting_fraction'] - plain['waiting']):+.1f}",
                "overhead": f"{plain['batches_per_s'] / loader['stopwatch']['batches_per_s'] - 1:+.1%}",
            }

    def stages(self) -> Rows:
        """Compares each stage's time with its true cost."""
        for count in (0, 1):
            loader = self.profile({"stages": STAGE_MS, "step_ms": 20} | workers(count), "--watch-only")
            measured_ms = {stage["name"]: stage["ms_per_sample"] for stage in loader["stages"]}
            for name, true_ms in (STAGE_MS | {"decoding": loader["stopwatch"]["decoding_ms"]}).items():
                yield {
                    "workers": count,
                    "stage": name,
                    "true ms": f"{true_ms:.3f}",
                    "profile": f"{measured_ms[name]:.3f}",
                    "off": f"{measured_ms[name] / true_ms - 1:+.1%}",
                }

    def gains(self) -> Rows:
        """Compares each predicted gain with that of the changed script."""
        spawned = workers(1, multiprocessing_context="spawn")
        cases: dict[str, Case] = {
            "slow storage": {"storage_ms": 5, "step_ms": 15} | workers(1),
            "a slow transform": {"cpu_ms": 3, "step_ms": 20},
            "short epochs, spawned": {"cpu_ms": 1, "step_ms": 30, "samples": 800} | spawned,
            "storage that stalls": {"cpu_ms": 0.3, "stall_ms": 150, "step_ms": 20} | workers(2),
            "threads in the workers": {"products": 20, "step_ms": 5} | workers(2),
            "2 ranks": {"storage_ms": 4, "step_ms": 20, "ranks": 2} | workers(1),
            "photos": self.photos | {"step_ms": 30},
            "photos and a small model": self.photos | {"model": True},
        }
        for name, case in self.chosen(cases):
            fixes = self.profile(case)["fixes"]
            if not fixes:
                yield {"script": name, "change": "none"}
            for fix in fixes:
                true_gain = self._true_gain(case, fix["settings"])
                yield {
                    "script": name,
                    "change": fix["change"],
                    "predicted": f"{fix['gain']:.2f}×",
                    "shown": f"{true_gain:.2f}×",
                    "off": f"{fix['gain'] / true_gain - 1:+.0%}",
                }

    def _true_gain(self, case: Case, settings: dict[str, Any]) -> float:
        """Makes the change, and times the script before, twice with it, and without it again, which cancels a drift."""

        def rate(timed_case: Case) -> float:
            return self.stopwatch(timed_case | {"seconds": 4})["batches_per_s"]

        keywords = {TORCHS_KEYWORDS[name]: value for name, value in settings.items() if name in TORCHS_KEYWORDS}
        changed = case | settings | {"loader": case.get("loader", {}) | keywords}
        unchanged_rates = [rate(case)]
        changed_rates = [rate(changed), rate(changed)]
        unchanged_rates.append(rate(case))
        return geometric_mean(changed_rates) / geometric_mean(unchanged_rates)

    def lines(self) -> Rows:
        """Shows whether the planted line is ranked first, in each of ten Datasets."""
        source = PLANTED_LINES.read_text().splitlines()
        photo = min(Path(self.photos["photos"]).glob("*/*.jpg"))
        for count in (0, 2):
            command = [self.python, str(PLANTED_LINES), str(photo), str(count)]
            printed = output_of([*PROFILE, "--watch-only", "--", *command])
            true_shares = dict(re.findall(r"^(\w+) (\S+)$", printed, re.MULTILINE))
            for loader in last_profile()["loaders"]:
                first = loader["hot_lines"][0]
                file, _, number = first["line"].rpartition(":")
                kind = source[int(number) - 1].partition("# planted: ")[2] if file.endswith(PLANTED_LINES.name) else ""
                yield {
                    "workers": count,
                    "Dataset": loader["dataset"],
                    "ranked first": kind or f"WRONG: {first['line']}",
                    "share": f"{first['share']:.0%}",
                    "by stopwatch": f"{float(true_shares[loader['dataset']]):.0%}",
                }

    def patch(self) -> Rows:
        """Applies the patch to an ordinary script, and compares the real gain with the promised one."""
        cases = {"crop and flip, 5 ms step": ["crop", "5"], "RandAugment, 20 ms step": ["randaugment", "20"]}
        for name, (augmentation, step_ms) in cases.items():
            if not re.search(self.only, name):
                continue
            arguments = [self.photos["photos"], augmentation, step_ms]
            for copy in ("train.py", "unchanged.py"):
                shutil.copy(ORDINARY_TRAINING, copy)
            output_of([*PROFILE, "--budget=20s", "--", self.python, "train.py", *arguments, "1e9"])
            profile = last_profile()
            output_of(["git", "apply", profile["patch"]])
            rates: dict[str, list[float]] = {"train.py": [], "unchanged.py": []}
            for script in ["unchanged.py", "train.py", "train.py", "unchanged.py"] * 2:
                printed = output_of([self.python, script, *arguments, "3"], has_loaderkit=True)
                rates[script].append(float(printed.split()[-1]))
            real_gain = geometric_mean(rates["train.py"]) / geometric_mean(rates["unchanged.py"])
            best, *smaller = profile["loaders"][0]["fixes"]
            yield {
                "script": name,
                "patch": best["change"],
                "promised": f"{best['gain']:.2f}×",
                "real": f"{real_gain:.2f}×",
                "off": f"{best['gain'] / real_gain - 1:+.0%}",
                "also promised": "; ".join(f"{fix['change']}: {fix['gain']:.2f}×" for fix in smaller),
            }


def main() -> None:
    parts = ["overhead", "waiting", "stages", "lines", "gains", "patch"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="one that has torch and torchvision, and for `lines` h5py, pandas and pyarrow")
    parser.add_argument("photos", type=Path, help="a folder of class folders")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--only", default="", help="the scripts whose names match this")
    arguments = parser.parse_args()
    python = os.path.abspath(arguments.python)  # noqa: PTH100  (a venv's Python is a link, which must not be resolved)
    bench = Bench(python, arguments.photos, arguments.only)
    with working_folder(None):
        for part in arguments.parts:
            rows = list(getattr(bench, part)())
            print(f"\n{tabulate(rows, 'keys', 'github', disable_numparse=True)}", flush=True)


if __name__ == "__main__":
    main()
