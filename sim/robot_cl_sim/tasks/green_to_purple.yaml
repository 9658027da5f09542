instruction: put the green cube in the purple zone
scene: red_to_yellow
goal:
  - inside: [green_cube, purple_zone]
