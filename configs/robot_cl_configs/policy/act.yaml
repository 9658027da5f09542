# @package _global_
defaults:
  - lerobot

policy:
  type: act
  encoder: timm/resnet18.a1_in1k
