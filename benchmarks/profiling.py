"""Hold `loaderbench profile` against scripts whose costs are known: its overhead, its figures and its gains."""

import argparse
import ast
import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import psutil
from harness import ROOT, working_folder
from tabulate import tabulate

from loaderbench.report.statistics import mean_interval

SCRIPT = Path(__file__).resolve().with_name("known_costs.py")
STAGES = {"Cheap": 0.25, "Dear": 2, "rest of Known.__getitem__": 0.5, "collating": 0.2}
TURN_S, TURNS, PAIRS = 0.1, 100, 4
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]

Case = dict[str, Any]
Rows = Iterator[Case]


def workers(count: int, **options: object) -> Case:
    return {"loader": {"num_workers": count, **options}}


class Bench:
    def __init__(self, python: str, photos: Path, only: str) -> None:
        self.python, self.photos, self.only = python, {"photos": str(photos.resolve())}, only

    def chosen(self, cases: dict[str, Case]) -> list[tuple[str, Case]]:
        return [(name, case) for name, case in cases.items() if re.search(self.only, name)]

    def command(self, case: Case, *watching: str) -> list[str]:
        profile = [str(ROOT / "run"), "loaderbench", "profile", "--json=profile.json", *watching, "--"]
        return [*profile * bool(watching), self.python, *TORCHRUN * ("ranks" in case), str(SCRIPT), json.dumps(case)]

    def stopwatch(self, case: Case, *watching: str) -> Case:
        done = subprocess.run(self.command(case, *watching), capture_output=True, text=True, check=True)
        return json.loads(re.findall("stopwatch (.*)", done.stdout)[0])

    def profile(self, case: Case, *options: str) -> Case:
        own = self.stopwatch(case, "--budget=8s", *options)
        return json.loads(Path("profile.json").read_text())["loaders"][0] | {"stopwatch": own}

    def overhead(self) -> Rows:
        """With no step to hide it. From their first batches on, a watched and a plain copy take turns."""
        cases: dict[str, Case] = {
            "photos, 2 workers, no step": self.photos | workers(2),
            "photos, no workers, no step": self.photos,
            "0.1 ms samples, batch 16, no workers": {"cpu_ms": 0.1},
        }
        for name, case in self.chosen(cases):
            slowdown = mean_interval([self._slowdown(case, number % 2 == 0) for number in range(PAIRS)])
            low, high = slowdown.low - 1, slowdown.high - 1
            yield {"script": name, "overhead": f"{slowdown.value - 1:+.1%}", "95%": f"{low:+.1%} to {high:+.1%}"}

    def _slowdown(self, case: Case, is_watched_first: bool) -> float:
        def send(side: str, number: int) -> None:
            os.killpg(processes[side].pid, number)

        def count(side: str) -> int:
            return int.from_bytes(Path(side).read_bytes(), sys.byteorder) if Path(side).exists() else 0

        processes, rates = {}, {}
        for side in ["watched", "plain"][:: 1 if is_watched_first else -1]:
            Path(side).unlink(missing_ok=True)
            command = self.command(case | {"progress": side}, *["--budget=1h"] * (side == "watched"))
            command = ["taskset", "-c", "0"] * ("loader" not in case) + command  # one core may be slower than another
            quiet: Any = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            processes[side] = psutil.Popen(
                command, env=os.environ | {"TMPDIR": str(Path.cwd())}, start_new_session=True, **quiet
            )
            while not count(side):
                time.sleep(0.005)
            send(side, signal.SIGSTOP)
            rates[side] = [-count(side), 0.0]
        for side in [*processes] * TURNS:
            began = time.perf_counter()
            send(side, signal.SIGCONT)
            time.sleep(TURN_S)
            send(side, signal.SIGSTOP)
            rates[side][1] += time.perf_counter() - began
        for side, process in processes.items():
            with suppress(ProcessLookupError):
                send(side, signal.SIGKILL)
            process.wait()
        plain, watched = ((rates[side][0] + count(side)) / rates[side][1] for side in ("plain", "watched"))
        return plain / watched

    def waiting(self) -> Rows:
        cases: dict[str, Case] = {
            "no workers": {"storage_ms": 2, "step_ms": 30},
            "2 workers that fall behind": {"storage_ms": 5, "step_ms": 25} | workers(2),
            "2 workers that keep up": {"storage_ms": 2, "step_ms": 40} | workers(2),
            "short epochs": {"storage_ms": 2, "step_ms": 30, "samples": 160} | workers(2),
            "2 ranks": {"storage_ms": 4, "step_ms": 20, "ranks": 2} | workers(1),
        }
        for name, case in self.chosen(cases):
            plain = self.stopwatch(case | {"seconds": 6})
            found = self.profile(case | {"seconds": 6}, "--watch-only", "--budget=1m")
            yield {
                "script": name,
                "unwatched": f"{plain['waiting']:.1%}",
                "profile": f"{found['waiting_fraction']:.1%}",
                "points": f"{100 * (found['waiting_fraction'] - plain['waiting']):+.1f}",
                "overhead": f"{plain['batches_per_s'] / found['stopwatch']['batches_per_s'] - 1:+.1%}",
            }

    def stages(self) -> Rows:
        for count in (0, 1):
            found = self.profile({"stages": STAGES, "step_ms": 20} | workers(count), "--watch-only")
            times = {stage["name"]: stage["ms_per_sample"] for stage in found["stages"]}
            for name, true in (STAGES | {"decoding": found["stopwatch"]["decoding_ms"]}).items():
                off = f"{times[name] / true - 1:+.1%}"
                yield {
                    "workers": count,
                    "stage": name,
                    "true ms": f"{true:.3f}",
                    "profile": f"{times[name]:.3f}",
                    "off": off,
                }

    def gains(self) -> Rows:
        cases: dict[str, Case] = {
            "slow storage": {"storage_ms": 5, "step_ms": 15} | workers(1),
            "a dear transform": {"cpu_ms": 3, "step_ms": 20},
            "short epochs, spawned": {"cpu_ms": 1, "step_ms": 30, "samples": 800}
            | workers(1, multiprocessing_context="spawn"),
            "storage that stalls": {"cpu_ms": 0.3, "stall_ms": 150, "step_ms": 20} | workers(2),
            "threads in the workers": {"products": 20, "step_ms": 5} | workers(2),
            "2 ranks": {"storage_ms": 4, "step_ms": 20, "ranks": 2} | workers(1),
            "photos": self.photos | {"step_ms": 30},
            "photos and a small model": self.photos | {"model": True},
        }
        for name, case in self.chosen(cases):
            if not (fixes := self.profile(case)["fixes"]):
                yield {"script": name, "change": "none"}
            for fix in fixes:
                keywords = {key: ast.literal_eval(value) for key, value in re.findall(r"(\w+)=([^,]+)", fix["change"])}
                changed = case | {"loader": case.get("loader", {}) | keywords, "one_thread": "thread" in fix["change"]}
                rates = [
                    self.stopwatch(each | {"seconds": 4})["batches_per_s"] for each in (case, changed, changed, case)
                ]
                true = geometric_mean(rates[1:3]) / geometric_mean(rates[::3])
                figures = {
                    "predicted": f"{fix['gain']:.2f}×",
                    "shown": f"{true:.2f}×",
                    "off": f"{fix['gain'] / true - 1:+.0%}",
                }
                yield {"script": name, "change": fix["change"], **figures}


def main() -> None:
    parts = ["overhead", "waiting", "stages", "gains"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="one that has torch and torchvision")
    parser.add_argument("photos", type=Path, help="a folder of class folders")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--only", default="", help="the scripts whose names match this")
    arguments = parser.parse_args()
    bench = Bench(os.path.abspath(arguments.python), arguments.photos, arguments.only)  # noqa: PTH100  (a venv's Python is a link)
    with working_folder(None):
        for part in arguments.parts:
            print(f"\n{tabulate(list(getattr(bench, part)()), 'keys', 'github', disable_numparse=True)}", flush=True)


if __name__ == "__main__":
    main()
