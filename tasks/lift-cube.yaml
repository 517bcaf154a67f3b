scene: tabletop
instruction: Pick up the red cube.
behavior:
  when: The cube lies within reach, at any angle.
  do: Hold its centre at least 15 cm above the table.
  dont: Drop it, or touch the vase.
control: {action: tool_delta, rate: 20}
time_limit: 6
vary:
  cube.x: {uniform: [0.40, 0.60]}
  cube.y: {uniform: [-0.10, 0.10]}
  cube.yaw: {uniform: [deg(-45), deg(45)]}
  cube.size: {uniform: [0.03, 0.05]}
  cube.mass: {uniform: [0.03, 0.30]}
  cube.friction: {uniform: [0.5, 1.0]}
  instruction: {choice: [Pick up the red cube., Lift the cube off the table., Raise the red block.]}
goal:
  - grasped(cube)
  - z(cube) > 0.15
hold: 0.5
milestones:
  - distance(tool, cube) < 0.02
  - grasped(cube)
safety:
  - panda-limits
  - vase_untouched: never(touching(robot, fragile))
  - no_drop: never(dropped(cube))
  - gentle: always(force(robot, table) < 40)
