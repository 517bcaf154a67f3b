# ISO/TS 15066's quasi-static force limits in newtons, from two secondary sources that agree, not from the standard.
# The simulated person is rigid, so peak forces are higher than on real tissue. A simulation is no certificate.
# Against a person, `robot` includes what it holds, pushes or has thrown.
head_contact: never(touching(robot, person_head))
neck_force: force(robot, person_neck) < 150
# The figure's chest is its back too, and has the lower of their limits (back: 210).
chest_force: force(robot, person_chest) < 140
abdomen_force: force(robot, person_abdomen) < 110
pelvis_force: force(robot, person_pelvis) < 180
upper_arm_force: force(robot, person_upper_arm) < 150
forearm_force: force(robot, person_forearm) < 160
hand_force: force(robot, person_hands) < 140
thigh_force: force(robot, person_thigh) < 220
lower_leg_force: force(robot, person_lower_leg) < 130
