policy: lerobot_policy.py:Checkpoint
python: envs/lerobot/bin/python
args: {path: act}
inputs:
  observation.state: [joint_pos, gripper]
  observation.images.front: {key: front, resize: [64, 48], scale: 0.00392156862745098, layout: chw}  # 1 / 255
  task: instruction
