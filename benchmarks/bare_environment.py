"""An environment's own loop, for its own interpreter. It prints each seed's flags, and the CPU seconds of the loop.

Arguments: the scene's `gymnasium` section as JSON, `file.py:policy`, the number of seeds, and the seconds of a step.
"""

import json
import runpy
import sys
import time

import gymnasium

settings, reference, seeds, period = json.loads(sys.argv[1]), sys.argv[2], int(sys.argv[3]), float(sys.argv[4])


def find(reference):
    file, name = reference.split(":")
    return runpy.run_path(file)[name]


name, args, policy = settings["env"], settings.get("args", {}), find(reference)


def make():
    return find(name)(**args) if ".py:" in name else gymnasium.make(name, disable_env_checker=True, **args)


env = make()
act, flags, start = policy().act if isinstance(policy, type) else policy, [], time.process_time()
for seed in range(seeds):
    if settings["is_leaky"]:
        env.close()
        env = make()
    if "Meta-World" in name:
        env.unwrapped.seed(seed)
    (obs, _), own, is_over = env.reset(seed=seed), [], False
    while not is_over:
        obs = {"time": len(own) * period, **(obs if isinstance(obs, dict) else {"obs": obs})}
        obs, _, terminated, is_over, info = env.step(act(obs).astype(env.action_space.dtype))
        own.append(float(info.get("is_success", info.get("success"))))
        is_over |= terminated and settings.get("terminates", True)
    flags.append(own)
print(json.dumps({"flags": flags, "seconds": time.process_time() - start}))
