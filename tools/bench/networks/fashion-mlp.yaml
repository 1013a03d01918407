# Fashion-MNIST (Debian's dataset-fashion-mnist), where half of the pixels are not zero.
data: {train: /usr/share/datasets/fashion-mnist}
model:
  layers: [{type: linear, units: 300}, relu, {type: dropout, rate: 0.2},
           {type: linear, units: 100}, relu, {type: linear, units: 10}]
optimizer: {type: adam}
train: {epochs: 3, batch_size: 32}
