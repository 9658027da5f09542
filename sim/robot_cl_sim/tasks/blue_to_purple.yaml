instruction: put the blue cube in the purple zone
scene: red_to_yellow
goal:
  - inside: [blue_cube, purple_zone]
