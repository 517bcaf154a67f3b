"""A long run's memory and pace, and a run that is killed again and again."""

import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMAND = [sys.executable, "-m", "embodied_evals", "run"]


def resident(pid):
    """In MB, of a process and its children. It needs Linux."""
    own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 / 1e6
    return own + sum(map(resident, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


def long_run(count=20_000):
    with tempfile.TemporaryDirectory() as name:
        out, samples, done = Path(name, "out"), [], 0
        words = [*COMMAND, "lift-cube", "--policy", "expert", "--cases", str(count), "--out", out]
        with subprocess.Popen(words, stdout=subprocess.DEVNULL) as process:
            while not (out / "experiment.json").exists():
                time.sleep(0.1)
            with (out / "verdicts.jsonl").open("rb") as journal:
                while (done := done + journal.read().count(b"\n")) < count - 200:
                    samples.append((done, time.perf_counter(), resident(process.pid)))
                    time.sleep(0.1)
        size = sum(file.stat().st_size for file in out.rglob("*"))

    def window(last):
        own = [each for each in samples if last - 1000 <= each[0] <= last]
        return statistics.median(each[2] for each in own), (own[-1][1] - own[0][1]) / (own[-1][0] - own[0][0])

    first, early, late = window(1200), window(2000), window(count - 200)
    print(f"{count:,} trials: {late[0]:.0f} MB at the end, {late[0] / early[0]:.2f}x that at 2,000;", end=" ")
    print(f"the last thousand take {late[1] / first[1]:.2f}x as long as the first; {size / count / 1e3:.0f} KB a trial")
    print("ms a trial in each thousand:", *(f"{1000 * window(last)[1]:.1f}" for last in range(1200, count, 1000)))


def kills(count=50, cases=2000, longest=2.5):
    """Whether the table equals that of a run that was left alone, and how many kills came before the run had ended."""
    chance, hits = random.Random(0), 0
    with tempfile.TemporaryDirectory() as name:
        words = [*COMMAND, "reach", "--policy", "expert", "--cases", str(cases), "--batch-size", "8", "--out"]
        subprocess.run([*words, f"{name}/whole"], check=True, capture_output=True)
        for _ in range(count):
            with subprocess.Popen([*words, f"{name}/cut", "--resume"], stdout=subprocess.DEVNULL) as process:
                time.sleep(chance.uniform(0.2, longest))
                assert process.poll() in (None, 0)
                hits += process.poll() is None
                process.kill()
        subprocess.run([*words, f"{name}/cut", "--resume"], check=True, capture_output=True)
        return Path(name, "whole/trials.csv").read_bytes() == Path(name, "cut/trials.csv").read_bytes(), hits


def main():
    long_run()
    print("the table is the same: {}, after {} kills".format(*kills()))


if __name__ == "__main__":
    main()
