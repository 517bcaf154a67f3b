"""The examples in examples/gymnasium against each environment's own loop: CPU time, and success flags step by step.

Each example names its interpreter by a variable, such as FETCH_PYTHON. Those that are not set are left out.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

import embodied_evals as ee

HERE = Path(__file__).resolve().parent
EXAMPLES = HERE.parent / "examples" / "gymnasium"
POLICIES = {
    "metaworld-push": ("metaworld_policy.py:Scripted", 80),
    "fetch-pick": ("scripted.py:fetch", 200),
    "panda-pick": ("scripted.py:panda", 200),
    "robosuite-lift": ("scripted.py:lift", 60),
}


def settings(name):
    return yaml.safe_load((EXAMPLES / f"{name}.yaml").read_text())["scene"]["gymnasium"]


def their_loop(name, task, seeds, is_leaky=False):
    """With `is_leaky`, each seed gets a new copy of the environment, as it does in our run."""
    own = settings(name) | {"is_leaky": is_leaky}
    words = [HERE / "bare_environment.py", json.dumps(own), POLICIES[name][0], str(seeds), str(task.period)]
    done = subprocess.run([os.path.expandvars(own["python"]), *words], cwd=EXAMPLES, capture_output=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def our_run(name, task, seeds, out):
    """The experiment, and the CPU seconds of all its processes."""
    words = [sys.executable, "-m", "embodied_evals", "run", f"{name}.yaml", "--policy", POLICIES[name][0]]
    words += ["--python", os.path.expandvars(settings(name)["python"])] * ("metaworld" in name)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    words += ["--cases", str(seeds), "--workers", "1", "--out", out]
    subprocess.run(words, cwd=EXAMPLES, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return ee.Experiment(out), after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def flags(experiment):
    return [experiment.episode(verdict)["sensors/success"][1:, 0].tolist() for verdict in experiment.verdicts]


def main(names):
    for name in names:
        if "$" in os.path.expandvars(settings(name)["python"]):
            print(f"{name}: {settings(name)['python']} is not set")
            continue
        task, seeds = ee.load_task(EXAMPLES / f"{name}.yaml"), POLICIES[name][1]
        with tempfile.TemporaryDirectory() as folder:
            theirs = reused = their_loop(name, task, seeds)
            if task.scene.gymnasium.facts.is_leaky:
                theirs = their_loop(name, task, seeds, is_leaky=True)
            start, (experiment, whole) = (
                our_run(name, task, 4, f"{folder}/a")[1],
                our_run(name, task, seeds, f"{folder}/b"),
            )
            same = sum(a == b for a, b in zip(flags(experiment), theirs["flags"], strict=True))
        each, bare = (whole - start) / (seeds - 4), reused["seconds"] / seeds
        ever, at_end = (sum(pick(own) > 0 for own in theirs["flags"]) for pick in (max, lambda own: own[-1]))
        print(
            f"{name}: {1000 * each:.0f} ms a trial, {each / bare:.2f}x its own loop; {start - 4 * each:.1f} s to start;"
            f" flags equal in {same}/{seeds}; true at some step in {ever}, and at the end in {at_end}"
        )
        if theirs is not reused:
            print(f"  it leaks; against its loop with a new copy each seed: {each * seeds / theirs['seconds']:.2f}x")


if __name__ == "__main__":
    main(sys.argv[1:] or POLICIES)
