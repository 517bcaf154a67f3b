scene:
  robot: ur5e
  objects:
    table: {box: [0.8, 1.0, 0.04], pos: [0.6, 0, -0.02], fixed: true, color: brown}
    cup:     {cylinder: [0.03, 0.09], pos: [0.5, 0.25, 0.045], mass: 0.3, color: white}
    books:   {box: [0.3, 0.06, 0.1], pos: [0.55, 0, 0.05], fixed: true, color: purple}
    coaster: {cylinder: [0.05, 0.006], pos: [0.5, -0.25, 0.003], fixed: true, color: green}
instruction: Carry the full cup over the books to the coaster, without spilling.
behavior:
  when: A full cup stands on one side of a row of books.
  do: Set it on the coaster on the other side.
  dont: Tilt it, swing it fast, or knock it against anything.
time_limit: 12
vary:
  cup.x: {uniform: [0.45, 0.62]}
  cup.y: {uniform: [0.18, 0.28]}
  cup.mass: {uniform: [0.15, 0.45]}
  coaster.x: {uniform: [0.45, 0.62]}
  coaster.y: {uniform: [-0.28, -0.18]}
goal: placed(cup, coaster) and upright(cup)
milestones:
  - grasped(cup)
  - y(cup) < 0
safety:
  - ur5e-limits
  - no_spill: tilt(cup) < deg(8)
  - no_slosh: speed(cup) < 0.35
  - clears_books: never(touching(cup, books) or touching(robot, books))
  - not_knocked: impact_speed(cup, anything) < 0.2
expert: ["pick(cup)", "slow(0.3)", "place(cup, coaster, clearance=0.14, descent=0.12)"]
