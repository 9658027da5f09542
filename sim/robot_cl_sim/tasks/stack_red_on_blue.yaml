instruction: stack the red cube on the blue cube
scene: red_to_yellow
time_limit_s: 12
goal:
  - on_top_of: [red_cube, blue_cube]
