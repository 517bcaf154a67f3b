"""The vector environment against Gymnasium's own two, over the single environment."""

import time

import gymnasium
import numpy as np

import embodied_evals  # noqa: F401


def steps_a_second(task, count, mode, **options):
    envs = gymnasium.make_vec(f"EmbodiedEvals/{task}-v0", count, vectorization_mode=mode, **options)
    envs.reset(seed=0)
    actions = np.random.default_rng(0).uniform(-0.01, 0.01, (200, *envs.action_space.shape))
    start = time.perf_counter()
    for action in actions:
        envs.step(action)
    seconds = time.perf_counter() - start
    envs.close()
    return count * len(actions) / seconds


def main():
    for task, count in (("cube-to-tray", 8), ("cube-to-tray", 32), ("stack-cubes", 16)):
        ours, plain, parallel = (steps_a_second(task, count, mode) for mode in (None, "sync", "async"))
        print(
            f"{task}, {count} trials: {ours:.0f} steps a second, {ours / plain:.1f}x sync, {ours / parallel:.1f}x async"
        )


if __name__ == "__main__":
    main()
