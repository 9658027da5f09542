instruction: put the marble block in the box
time_limit_s: 25
room: {texture: fabric, color: [0.62, 0.64, 0.62]}
clutter: {count: 16, collection: 1}
objects:  # Two of each shape, so that shape alone names none of them.
  marble_block: {shape: cube, size: 0.026, texture: marble, color: [0.8, 0.8, 0.76], x: [0.16, 0.265], y: [-0.11, 0.11]}
  dotted_block: {shape: cube, size: 0.026, texture: dots, color: [0.76, 0.68, 0.6], x: [0.16, 0.265], y: [-0.11, 0.11]}
  plaid_spool: {shape: cylinder, size: 0.028, texture: plaid, color: [0.72, 0.56, 0.53], x: [0.16, 0.265], y: [-0.11, 0.11]}
  felt_spool: {shape: cylinder, size: 0.028, texture: fabric, color: [0.55, 0.62, 0.68], x: [0.16, 0.265], y: [-0.11, 0.11]}
  box: {shape: tray, size: 0.08, texture: wood, color: [0.68, 0.55, 0.42], x: [0.11, 0.21], y: [0.16, 0.2], yaw: [-0.8, 0.8]}
  dish: {shape: bowl, size: 0.085, texture: speckle, color: [0.72, 0.66, 0.58], x: [0.11, 0.21], y: [-0.2, -0.16]}
goal:
  - inside: [marble_block, box]
