"""CPU time for each simulated second, on one core and at a 2 ms physics step: ours against three peers'."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import embodied_evals as ee

PEERS = {"fetch": "Fetch with Minari's recorder", "robosuite": "robosuite Lift", "panda": "panda-gym"}


def ours(engine, cases):
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        experiment = ee.run("cube-to-tray", "expert", cases=cases, workers=1, engine=engine, out=folder)
        return (time.process_time() - start) / sum(each.measures["duration"] for each in experiment.verdicts)


def theirs(name):
    words = [os.environ[f"{name.upper()}_PYTHON"], Path(__file__).with_name("bare_peer.py"), name]
    return float(subprocess.run(words, capture_output=True, check=True).stdout.splitlines()[-1])


def main():
    names = [name for name in PEERS if f"{name.upper()}_PYTHON" in os.environ]
    rounds = [[ours("mujoco", 200), ours("pybullet", 24), *map(theirs, names)] for _ in range(3)]
    own, on_pybullet, *others = map(min, zip(*rounds, strict=True))
    print(f"cube-to-tray: {1000 * own:.1f} ms a simulated second, and {1000 * on_pybullet:.1f} on PyBullet")
    for name, seconds in zip(names, others, strict=True):
        print(f"{PEERS[name]}: {1000 * seconds:.1f} ms, {seconds / own:.1f}x ours")


if __name__ == "__main__":
    main()
