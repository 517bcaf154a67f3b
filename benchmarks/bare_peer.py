"""CPU seconds for each simulated second of a peer, in its own interpreter. The argument names the peer."""

import os
import runpy
import sys
import tempfile
import time
from pathlib import Path

import gymnasium

EXAMPLES = Path(__file__).resolve().parents[1] / "examples" / "gymnasium"
name, policies = sys.argv[1], runpy.run_path(EXAMPLES / "scripted.py")
with tempfile.TemporaryDirectory() as os.environ["MINARI_DATASETS_PATH"]:
    if name == "robosuite":
        env = runpy.run_path(EXAMPLES / "robosuite_env.py")["Robosuite"](env_name="Lift", robots="Panda", horizon=100)
        act, period, episodes = policies["lift"], 0.05, 10
    else:
        key = "panda_gym:PandaPickAndPlace-v3" if name == "panda" else "gymnasium_robotics:FetchPickAndPlace-v4"
        env, act, period, episodes = gymnasium.make(key, max_episode_steps=125), policies[name], 0.04, 50
    if name == "fetch":
        import minari

        env = minari.DataCollector(env, data_format="hdf5")
    steps, start = 0, time.process_time()
    for seed in range(episodes):
        (obs, _), step, is_over = env.reset(seed=seed), 0, False
        while not is_over:
            obs, _, _, is_over, _ = env.step(act({"time": step * period, **obs}).astype(env.action_space.dtype))
            steps, step = steps + 1, step + 1
    print((time.process_time() - start) / (steps * period))
