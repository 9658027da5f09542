# @package _global_
defaults:
  - lerobot

policy:
  type: pi05
  checkpoint: lerobot/pi05_base

train:
  tune: expert
  checkpointing: true
