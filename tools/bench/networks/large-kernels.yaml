# Wide 5×5 convolutions, which Winograd's algorithm does not serve, and overlapping pooling.
data: {dataset: mnist, limit: 10000}
model:
  layers:
    - {type: conv2d, channels: 32, kernel: 5, padding: 2}
    - relu
    - {type: max_pool, size: 3, stride: 2}
    - {type: conv2d, channels: 64, kernel: 5, padding: 2}
    - relu
    - {type: max_pool, size: 3, stride: 2}
    - {type: linear, units: 512}
    - relu
    - dropout
    - {type: linear, units: 10}
optimizer: {type: adam, lr: 0.0005}
train: {epochs: 3, batch_size: 50}
