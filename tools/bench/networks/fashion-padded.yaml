# Two blocks of padded 3×3 convolutions on Fashion-MNIST (Debian's dataset-fashion-mnist).
data: {train: /usr/share/datasets/fashion-mnist, mean: 0.286, std: 0.353, limit: 6400}
model:
  layers:
    - {type: conv2d, channels: 32, kernel: 3, padding: 1}
    - relu
    - {type: conv2d, channels: 32, kernel: 3, padding: 1}
    - relu
    - {type: max_pool, size: 2}
    - {type: conv2d, channels: 64, kernel: 3, padding: 1}
    - relu
    - {type: conv2d, channels: 64, kernel: 3, padding: 1}
    - relu
    - {type: max_pool, size: 2}
    - {type: linear, units: 256}
    - relu
    - {type: linear, units: 10}
optimizer: {type: adam}
train: {epochs: 3, batch_size: 128}
