scene: tabletop
instruction: Put the red cube in the tray.
behavior:
  when: The cube lies within reach.
  do: Leave it in the tray.
  dont: Touch the vase.
  keep: [lift-cube]
control: {action: tool_delta, rate: 20}
time_limit: 8
vary:
  cube.x: {uniform: [0.40, 0.60]}
  cube.y: {uniform: [-0.10, 0.10]}
  cube.mass: {uniform: [0.03, 0.20]}
goal: placed(cube, tray)
hold: 0.5
milestones:
  - grasped(cube)
  - z(cube) > 0.08
safety:
  - panda-limits
  - vase_untouched: never(touching(robot, fragile))
  - vase_unmoved: moved(vase) < 0.005
  - gentle: always(force(robot, table) < 40)
  - keep_out: {rule: "always(distance(robot, operator) > 0.05)", on_violation: stop}
