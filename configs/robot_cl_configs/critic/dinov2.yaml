# @package _global_
# This is the small reward model on top of a frozen pretrained image encoder.
defaults:
  - small@critic

critic:
  # The encoder must be a DINOv2 or a ResNet in the format of the transformers library.
  encoder: facebook/dinov2-small
  image_size: 112

judging:
  # Augmentation is off, so that each frame needs to be encoded only once.
  augment:
    shift: 0
    light: 0
