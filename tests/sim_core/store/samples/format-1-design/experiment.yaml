# A Saltelli sample, all done.
steps: 1
environment: public_goods
agents:
  all: {count: 2, policy: {type: constant, action: 10}}
sweep:
  sample: {method: saltelli, n: 8, ranges: {environment.public_goods.multiplier: [1.0, 2.0]}}
record: {decisions: false}
