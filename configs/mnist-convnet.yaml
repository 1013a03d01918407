# PyTorch's MNIST example of today: a wider convolutional network, about 99.1%.
backend: auto
data:
  dataset: mnist
  mean: 0.1307
  std: 0.3081
model:
  layers:
    - {type: conv2d, name: conv1, channels: 32, kernel: 3}
    - relu
    - {type: conv2d, name: conv2, channels: 64, kernel: 3}
    - relu
    - {type: max_pool, size: 2}
    - {type: dropout, rate: 0.25}
    - {type: linear, name: fc1, units: 128}
    - relu
    - {type: dropout, rate: 0.5}
    - {type: linear, name: fc2, units: 10}
optimizer: {type: adadelta}  # by default lr: 1.0, rho: 0.9, eps: 1e-6
schedule: {type: step, every: 1, gamma: 0.7}
train: {epochs: 14, batch_size: 64}
