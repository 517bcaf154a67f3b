"""Each feature through the command and through Python, at a usual size and at ten times that.

The task is the one that `init` writes, which nothing else here was tuned on.
"""

import contextlib
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fleet import write_log

import embodied_evals as ee

TASK, POLICY = "block-to-bin", "policy.py:BlockToBin"
_names = (f"out{number}" for number in itertools.count())


def features(size):
    """By name: the command's words, and the same call in Python. `size` is 1 or 10."""
    cases, run = 50 * size, f"run{size}"
    ee.run(TASK, POLICY, cases=cases, out=run)
    Path(logs := f"logs{size}").mkdir()
    for number in range(cases):
        write_log(f"{logs}/{number}.csv", number)
    calls = {
        "run": ([TASK, "--policy", POLICY, "--cases", cases], lambda out: ee.run(TASK, POLICY, cases=cases, out=out)),
        "grade": ([run], lambda out: ee.grade(run, out=out)),
        "stress": (
            [TASK, "--policy", POLICY, "--budget", cases],
            lambda out: ee.stress(TASK, POLICY, budget=cases, out=out),
        ),
        "sweep": (
            [TASK, "--policy", POLICY, "--vary", "mass", "--cases", cases // 5],
            lambda out: ee.sweep(TASK, POLICY, "mass", cases=cases // 5, out=out),
        ),
        "import": ([logs, "--units", "rad"], lambda out: ee.import_logs(logs, units="rad", out=out)),
        "monitor": (
            [logs, "--units", "rad", "--once"],
            lambda out: ee.monitor(logs, units="rad", once=True, out=out),
        ),
    }
    for name, (words, call) in calls.items():
        yield name, [name, *words, "--out", next(_names)], lambda call=call: call(next(_names))
    yield "check", ["check", TASK, "--cases", cases // 5], lambda: ee.check(TASK, cases=cases // 5)
    yield "replay --verify", ["replay", run, "--verify"], lambda: ee.verify(run)
    yield "compare", ["compare", run, run], lambda: ee.compare(run, run)
    yield "report", ["report", run], lambda: ee.report(run)


def timed(function, *given, **options):
    start = time.perf_counter()
    result = function(*given, **options)
    assert getattr(result, "returncode", 0) != 2, result.stderr
    return time.perf_counter() - start


def main():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        ee.init(".")
        rows = {}
        for size in (1, 10):
            for name, words, call in features(size):
                command = [sys.executable, "-m", "embodied_evals", *map(str, words)]
                rows.setdefault(name, []).extend([timed(subprocess.run, command, capture_output=True), timed(call)])
    print("| seconds | command, 50 | Python, 50 | command, 500 | Python, 500 |")
    for name, seconds in rows.items():
        print(f"| `{name}` | {' | '.join(f'{each:.1f}' for each in seconds)} |")


if __name__ == "__main__":
    main()
