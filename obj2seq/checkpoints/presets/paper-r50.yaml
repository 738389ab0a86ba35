# Obj2Seq as published (Chen et al., NeurIPS 2022).
tasks: [detection, multilabel]
specs: {pose: paper-pose}
model:
  width: 256
  heads: 8
  feedforward: 1024
  top: 100
  backbone: {name: resnet50.tv_in1k, frozen_norm: true, frozen_stages: 2}
  encoder: {kind: deformable, layers: 6, levels: 3, extra_level: true}
  indicator:
    {blocks: 2, tokens: all, evidence: false, loss: 0.25, retain: 20, train_retain: 20, train_absent: 0}
  decoder: {layers: 4, queries: 100, kind: points, query_positions: false, refine: false}
  scoring: {kind: objectness, class_probability: true, quality: false}
  predictor: {serial: [box, keypoints], serial_head: sequence, width: 128, fine_levels: 1, depth: 4}
input: {size: 800, max_size: 1333, multiple: 1}
augment: {style: paper}
train:
  epochs: 50
  batch_size: 16
  lr: 0.0002
  backbone_lr_factor: 0.1
  sampling_lr_factor: 0.1
  weight_decay: 0.0001
  betas: [0.9, 0.999]
  clip: 0.1
  warmup: 0.0
  schedule: step
  drop_at: 0.8
  ema: 0
