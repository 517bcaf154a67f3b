scene:
  robot: so101
  objects:
    table: {box: [0.6, 0.6, 0.04], pos: [0.2, 0, -0.02], fixed: true, color: brown}
    block: {box: [0.03, 0.03, 0.02], pos: [0.21, -0.04, 0.01], mass: 0.03, friction: 0.4, color: red}
  zones:
    mark: {cylinder: [0.02, 0.04], pos: [0.21, 0.06, 0.02], color: green}
instruction: Push the block onto the green mark.
behavior:
  when: A block lies on the table beside a mark.
  do: Slide it onto the mark.
  dont: Lift it, tip it over, or scrape the table.
time_limit: 12
vary:
  block.x: {uniform: [0.19, 0.23]}
  block.y: {uniform: [-0.06, -0.03]}
  block.yaw: {uniform: [deg(-45), deg(45)]}
  block.friction: {uniform: [0.2, 0.5]}
  mark.x: {uniform: [0.19, 0.23]}
  mark.y: {uniform: [0.04, 0.08]}
goal: placed(block, mark)
milestones:
  - touching(tool, block)
  - moved(block) > 0.04
safety:
  - so101-limits
  - stays_down: z(block) < 0.015 and upright(block)
  - no_scraping: never(touching(links, table))
expert: ["slow(0.25)", "push(block, mark)"]
