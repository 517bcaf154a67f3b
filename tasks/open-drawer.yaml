scene:
  robot: panda
  objects:
    table: {box: [0.8, 1.0, 0.04], pos: [0.6, 0, -0.02], fixed: true, color: brown}
    cabinet: {model: ../scenes/models/cabinet.xml, pos: [0.72, 0, 0], fixed: true}
instruction: Open the drawer.
behavior:
  when: A drawer is shut or ajar.
  do: Pull it at least 10 cm out by its handle, and let go.
  dont: Yank it, or bump the cabinet.
time_limit: 8
vary:
  cabinet.x: {uniform: [0.68, 0.76]}
  cabinet.y: {uniform: [-0.15, 0.15]}
  cabinet.slide: {uniform: [0, 0.02]}
goal:
  - joint(cabinet_slide) > 0.10
  - not touching(robot, cabinet)
milestones:
  - grasped(cabinet_handle)
  - joint(cabinet_slide) > 0.05
safety:
  - panda-limits
  - frame_untouched: never(touching(robot, cabinet_frame))
  - by_the_handle: force(robot, cabinet_drawer) - force(robot, cabinet_handle) < 1
  - not_bumped: impact_speed(robot, cabinet) < 0.25
  - not_yanked: joint_speed(cabinet_slide) < 0.3
expert: ["pick(cabinet_handle)", "slow(0.2)", "shift(-0.125, 0, 0)", "release()"]
