# PyTorch's MNIST example of 2017: a small convolutional network, about 98.3%.
backend: auto
data:
  dataset: mnist
  mean: 0.1307
  std: 0.3081
model:
  layers:
    - {type: conv2d, name: conv1, channels: 10, kernel: 5}
    - {type: max_pool, size: 2}
    - relu
    - {type: conv2d, name: conv2, channels: 20, kernel: 5}
    - {type: dropout2d, rate: 0.5}
    - {type: max_pool, size: 2}
    - relu
    - {type: linear, name: fc1, units: 50}
    - relu
    - {type: dropout, rate: 0.5}
    - {type: linear, name: fc2, units: 10}
optimizer: {type: sgd, lr: 0.01, momentum: 0.5}
train: {epochs: 10, batch_size: 64}
