# How much can five fishers each take before the lake collapses?
name: fishery
replicates: 4  # They all agree, which shows that chance plays no part here.
steps: 12

environment:
  commons: {capacity: 100, growth: 2, collapse_below: 5}

agents:
  fishers:
    count: 5
    policy: {type: constant, action: 10}

sweep:
  grid:
    agents.fishers.policy.action: [5, 10, 11, 15, 20]
