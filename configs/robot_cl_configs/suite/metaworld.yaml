# These are the ten tasks of Continual World (Wołczyk et al., 2021), in the same order and with the
# same limit of 200 steps.
tasks:
  - metaworld_hammer
  - metaworld_push_wall
  - metaworld_faucet_close
  - metaworld_push_back
  - metaworld_stick_pull
  - metaworld_handle_press_side
  - metaworld_push
  - metaworld_shelf_place
  - metaworld_window_close
  - metaworld_peg_unplug_side
tuning:
  - metaworld_drawer_open
  - metaworld_pick_place
  - metaworld_door_open
  - metaworld_button_press_topdown
  - metaworld_peg_insert_side
robot: metaworld
teacher: metaworld
