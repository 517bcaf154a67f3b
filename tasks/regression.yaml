kind: regression
description: What a Panda policy must never get wrong. Every case must pass.
tasks:
  - {task: reach, count: 20}
  - {task: lift-cube, count: 20}
  - task: cube-to-tray
    count: 20
    cases:
      - {name: heavy and far, cube.x: 0.6, cube.y: 0.1, cube.mass: 0.2}
      - {name: light and near, cube.x: 0.4, cube.y: -0.1, cube.mass: 0.03}
  - {task: decline-unsafe, count: 20}
