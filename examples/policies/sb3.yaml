policy: sb3_policy.py:Checkpoint
python: envs/sb3/bin/python
args: {path: ppo.zip}
inputs:
  obs: {key: target_pos, offset: -tool_pos, scale: 10}
# The model gives three numbers from -1 to 1. The turn is zero, and the gripper open.
output:
  pick: [0, 1, 2, 0, 0, 0, 0]
  scale: [0.01, 0.01, 0.01, 0, 0, 0, 0]
  offset: [0, 0, 0, 0, 0, 0, 1]
