# A small perceptron, one sample at a time: every step is mostly overhead and memory traffic.
data: {dataset: mnist, limit: 10000}
model:
  layers: [{type: linear, units: 100}, relu, {type: linear, units: 10}]
optimizer: {type: sgd, lr: 0.01}
train: {epochs: 3, batch_size: 1}
