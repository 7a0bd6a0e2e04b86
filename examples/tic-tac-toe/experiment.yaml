# Does a Q-learner learn to beat random moves in PettingZoo's tic-tac-toe?
name: tic-tac-toe
replicates: 4
steps: 4000                  # moves, over some 500 games

environment:
  pettingzoo: {id: pettingzoo.classic.tictactoe_v3}

agents:                      # in the order of the env's possible_agents
  crosses:
    count: 1
    policy:
      type: q_learning
      learning_rate: 0.5
      exploration: {start: 0.2, end: 0, steps: 2000}
  noughts: {count: 1, policy: random}

sweep:
  grid:
    agents.crosses.policy.train: [false, true]

record: {decisions: false, every: 500}
