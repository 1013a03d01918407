# Strides in place of pooling, with three sizes of kernel.
data: {dataset: mnist, mean: 0.1307, std: 0.3081, limit: 30000}
model:
  layers:
    - {type: conv2d, channels: 24, kernel: 5, stride: 2, padding: 2}
    - relu
    - {type: conv2d, channels: 48, kernel: 4, stride: 2, padding: 1}
    - relu
    - {type: conv2d, channels: 64, kernel: 3, stride: 2, padding: 1}
    - relu
    - {type: linear, units: 10}
optimizer: {type: sgd, lr: 0.02, momentum: 0.9, nesterov: true}
train: {epochs: 3, batch_size: 64}
