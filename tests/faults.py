"""A policy for cube-to-tray with faults planted in it."""

import numpy as np


class Faulty:
    """It misses a near cube, lets go of a far one on the way, and brushes the vase when the cube is on its side."""

    def __init__(self, faults=("miss", "drop", "brush"), says="moving on"):
        self.faults, self.says = faults, says

    def reset(self, seed):
        self.points, self.waited, self.speed = None, 0, 0.0

    def plan(self, obs):
        (x, y, _), (tray_x, tray_y, _) = obs["cube_pos"], obs["tray_pos"]
        beside = x + 0.07 * ("miss" in self.faults and x < 0.43)
        points = [(beside, y, 0.1, 1, 0), (beside, y, 0.02, 1, 0), (beside, y, 0.02, 0, 9), (x, y, 0.14, 0, 0)]
        if "brush" in self.faults and y > 0.06:
            points += [(0.5, 0.26, 0.14, 0, 0)]
        if "drop" in self.faults and x > 0.57:
            points += [(x, -0.08, 0.14, 0, 0), (x, -0.08, 0.14, 1, 6)]
        return points + [(tray_x, tray_y, *rest) for rest in ((0.12, 0, 0), (0.03, 0, 0), (0.03, 1, 8), (0.12, 1, 0))]

    def act(self, obs):
        self.points = self.points or self.plan(obs)
        *goal, gripper, wait = self.points[0]
        error, text = goal - obs["tool_pos"], None
        distance = np.linalg.norm(error)
        self.speed = min(self.speed + 0.004, 0.02, 0.5 * distance)
        self.waited += distance < 0.005
        if self.waited > wait:
            self.points, self.waited, text = self.points[1:], 0, self.says if wait else None
        if not self.points:
            return {"done": True, "claim": True, "text": "The cube is in the tray."}
        return {"action": [*(error / max(distance, 1e-9) * self.speed), 0, 0, 0, gripper], "text": text}
