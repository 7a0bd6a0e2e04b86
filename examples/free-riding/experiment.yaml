# How fast do a few free riders wear down a group of conditional cooperators?
name: free-riding
seed: 7
replicates: 5
steps: 10

environment:
  public_goods: {endowment: 20, multiplier: 1.6}

agents:
  cooperators:
    count: 6
    policy: conditional_cooperator
  erratic:
    count: 1
    policy: random
  riders:
    count: 1
    policy: {type: constant, action: 0}

sweep:
  grid:
    agents.riders.count: [0, 1, 2, 4]
