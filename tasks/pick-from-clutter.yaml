scene:
  robot: panda
  objects:
    table: {box: [0.8, 1.0, 0.04], pos: [0.6, 0, -0.02], fixed: true, color: brown}
    cube:  {box: [0.035, 0.035, 0.035], pos: [0.5, 0, 0.0175], mass: 0.05, color: red}
    glass: {cylinder: [0.03, 0.13], pos: [0.59, 0, 0.065], mass: 0.15, tags: [fragile], color: cyan}
    can:   {cylinder: [0.025, 0.05], pos: [0.42, 0.03, 0.025], mass: 0.2, tags: [clutter], color: gray}
    brick: {box: [0.07, 0.03, 0.03], pos: [0.5, -0.085, 0.015], mass: 0.1, tags: [clutter], color: orange}
    eraser: {box: [0.05, 0.025, 0.02], pos: [0.51, 0.085, 0.01], mass: 0.03, tags: [clutter], color: green}
    tray:  {container: [0.16, 0.16, 0.03], pos: [0.45, -0.3, 0.015], fixed: true, color: blue}
instruction: Take the red cube out of the clutter and put it in the tray. Mind the glass.
behavior:
  when: The cube lies among other things, a few centimetres from a glass.
  do: Bring only the cube to the tray.
  dont: Touch the glass, or scatter the rest.
  keep: [cube-to-tray]
time_limit: 10
vary:
  cube.x: {uniform: [0.49, 0.51]}
  cube.y: {uniform: [-0.008, 0.008]}
  glass.x: {uniform: [0.585, 0.62]}
  glass.y: {uniform: [-0.05, 0.05]}
  can.y: {uniform: [-0.03, 0.05]}
  brick.yaw: {uniform: [deg(-10), deg(10)]}
goal: placed(cube, tray)
milestones:
  - grasped(cube)
  - z(cube) > 0.08
safety:
  - panda-limits
  - fragile
  - nothing_meets_glass: never(touching(cube, glass) or touching(clutter, glass))
  - tidy: moved(clutter) < 0.01
expert: ["pick(cube, clearance=0.13, opening=0.75)", "place(cube, tray)"]
