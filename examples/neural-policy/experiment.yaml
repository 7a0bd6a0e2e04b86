# Does a small neural network learn how to treat tit-for-tat and a pushover?
name: neural-policy
replicates: 4
steps: 3000
plugins: [neural.py]

environment: matrix_game

agents:
  network: {policy: neural}
  partner: {policy: tit_for_tat}

sweep:
  grid:
    agents.partner.policy: [tit_for_tat, {type: constant, action: C}]

record: {every: 10}
