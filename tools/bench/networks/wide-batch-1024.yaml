# A wide perceptron (5.8 million parameters) in large batches, on inputs that have no zeros.
data: {dataset: mnist, mean: 0.1307, std: 0.3081, limit: 10240}
model:
  layers: [{type: linear, units: 2048}, relu, {type: linear, units: 2048}, relu,
           {type: linear, units: 10}]
optimizer: {type: adam}
train: {epochs: 3, batch_size: 1024}
