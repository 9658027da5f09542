instruction: put the red cube in the purple zone
scene: red_to_yellow
goal:
  - inside: [red_cube, purple_zone]
