instruction: put the red cube in the yellow zone
time_limit_s: 8
objects:  # Metres. The arm's base is at the origin and faces +x.
  red_cube: {shape: cube, size: 0.025, color: red, x: [0.17, 0.265], y: [-0.11, 0.11]}
  green_cube: {shape: cube, size: 0.025, color: green, x: [0.17, 0.265], y: [-0.11, 0.11]}
  blue_cube: {shape: cube, size: 0.025, color: blue, x: [0.17, 0.265], y: [-0.11, 0.11]}
  yellow_zone: {shape: zone, size: 0.07, color: yellow, x: [0.13, 0.16], y: [0.15, 0.18]}
  purple_zone: {shape: zone, size: 0.07, color: purple, x: [0.13, 0.16], y: [-0.18, -0.15]}
goal:
  - inside: [red_cube, yellow_zone]
