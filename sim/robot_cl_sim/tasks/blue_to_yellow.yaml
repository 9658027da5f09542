instruction: put the blue cube in the yellow zone
scene: red_to_yellow
goal:
  - inside: [blue_cube, yellow_zone]
