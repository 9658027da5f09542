instruction: put the green cube in the yellow zone
scene: red_to_yellow
goal:
  - inside: [green_cube, yellow_zone]
