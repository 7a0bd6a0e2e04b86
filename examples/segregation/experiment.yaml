# How segregated does a town become when its residents want only some like neighbours?
name: segregation
seed: 1
replicates: 10
steps: 100

environment:
  schelling: {side: 50}

agents:
  residents:
    count: 2000
    policy: {type: threshold}

sweep:
  grid:
    # The share of like neighbours below which a resident moves.
    agents.residents.policy.homophily: [0.0, 0.2, 0.3, 0.4, 0.5, 0.6]

record: {decisions: false}
