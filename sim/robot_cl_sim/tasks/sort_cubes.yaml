instruction: put the red cube in the yellow zone and the blue cube in the purple zone
scene: red_to_yellow
time_limit_s: 16
goal:
  - inside: [red_cube, yellow_zone]
  - inside: [blue_cube, purple_zone]
