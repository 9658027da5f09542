instruction: put the dotted block in the box
scene: realistic_tuning_0
goal:
  - inside: [dotted_block, box]
