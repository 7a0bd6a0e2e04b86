# Can Q-learning solve Gymnasium's FrozenLake?
# Run this with --out trained, and then evaluate.yaml, which plays what it has learnt.
name: frozen-lake
replicates: 3
steps: 3000

environment:
  gymnasium: {id: FrozenLake-v1, kwargs: {is_slippery: false}}

agents:
  walker:
    policy:
      type: q_learning
      learning_rate: 0.5
      initial_value: 1       # optimism makes it try every move
      exploration: {steps: 2000}

record: {decisions: false, every: 50}
