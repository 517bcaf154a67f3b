"""Plain scripted policies for Fetch, panda-gym and robosuite: go above the cube, go down, close, and carry."""

import numpy as np


def _motion(share, hand, cube, goal, gain):
    """The hand's motion at a share of the time allowed, and whether the fingers are to be closed."""
    target = cube + np.array([0, 0, 0.06]) if share < 0.2 else cube if share < 0.5 else hand + goal - cube
    return np.clip(gain * (target - hand), -1, 1), share >= 0.4


def fetch(obs):
    move, closed = _motion(obs["time"] / 2, obs["observation"][:3], obs["achieved_goal"], obs["desired_goal"], 12)
    return np.append(move, -1.0 if closed else 1.0)


def panda(obs):
    move, closed = _motion(obs["time"] / 2, obs["observation"][:3], obs["achieved_goal"], obs["desired_goal"], 15)
    return np.append(move, -1.0 if closed else 1.0)


def lift(obs):
    above = np.array([*obs["cube_pos"][:2], 0.95])
    move, closed = _motion(obs["time"] / 5, obs["robot0_eef_pos"], obs["cube_pos"], above, 12)
    return np.array([*move, 0, 0, 0, 1.0 if closed else -1.0])
