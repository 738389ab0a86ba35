# DETR as published (Carion et al., ECCV 2020).
extends: deformable-detr-r50
model:
  feedforward: 2048
  encoder: {kind: dense, levels: 1, extra_level: false}
  decoder: {queries: 100, kind: slots}
  scoring: {kind: softmax, background_weight: 0.1}
  predictor: {fine_levels: 3}
train: {epochs: 500, batch_size: 64, lr: 0.0001}
