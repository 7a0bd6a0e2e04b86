# Do pricing algorithms learn to keep prices high, and does patience matter?
# A short form of Calvano et al. (2020). docs/validation.md has the study at full length.
name: collusion
replicates: 4
steps: 4000

environment:
  logit_pricing: {prices: 4}

agents:
  firms:
    count: 40   # Twenty separate markets of two.
    policy:
      type: q_learning
      learning_rate: 0.15
      exploration: {decay: 0.0015}
      initial_value: world

sweep:
  grid:
    agents.firms.policy.discount: [0, 0.95]

record: {decisions: false, every: 100}
