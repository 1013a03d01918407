# The shapes of LeCun's LeNet-5: channels that fill no vector, and tanh.
data: {dataset: mnist, mean: 0.1307, std: 0.3081, limit: 30000}
model:
  layers:
    - {type: conv2d, channels: 6, kernel: 5, padding: 2}
    - tanh
    - {type: max_pool, size: 2}
    - {type: conv2d, channels: 16, kernel: 5}
    - tanh
    - {type: max_pool, size: 2}
    - {type: linear, units: 120}
    - tanh
    - {type: linear, units: 84}
    - tanh
    - {type: linear, units: 10}
optimizer: {type: sgd, lr: 0.05, momentum: 0.9}
train: {epochs: 3, batch_size: 32}
