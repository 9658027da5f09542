# @package _global_
defaults:
  - lerobot

policy:
  type: diffusion
  encoder: timm/resnet18.a1_in1k
