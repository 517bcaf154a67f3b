scene:
  robot: {model: panda}
  zones:
    target: {sphere: 0.02, pos: [0.5, 0, 0.2], color: green}
  cameras:
    front: {pos: [1.4, 0, 0.7], look_at: [0.4, 0, 0.2], size: [128, 96]}
instruction: Move the gripper to the green target.
control: {action: tool_delta, rate: 20}
time_limit: 1
vary:
  target.y: {uniform: [-0.25, 0.25]}
goal: inside(tool, target)
safety: panda-limits
