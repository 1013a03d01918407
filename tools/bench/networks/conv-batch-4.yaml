# Convolutions in batches too small to share out evenly.
data: {dataset: mnist, limit: 8000}
model:
  layers:
    - {type: conv2d, channels: 16, kernel: 7}
    - relu
    - {type: max_pool, size: 2}
    - {type: conv2d, channels: 32, kernel: 3}
    - relu
    - {type: conv2d, channels: 8, kernel: 1}
    - relu
    - {type: linear, units: 10}
optimizer: {type: sgd, lr: 0.01, momentum: 0.5}
train: {epochs: 3, batch_size: 4}
