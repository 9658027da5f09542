instruction: lift the green cube
scene: red_to_yellow
goal:
  - lifted: green_cube
