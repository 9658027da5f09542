instruction: put the plaid spool in the dish
scene: realistic_tuning_0
goal:
  - inside: [plaid_spool, dish]
