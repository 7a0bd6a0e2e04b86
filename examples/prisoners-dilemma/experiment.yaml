# Which classic strategies do well together in the repeated prisoner's dilemma?
name: prisoners-dilemma
replicates: 4  # They all agree, which shows that chance plays no part here.
steps: 200

environment:
  matrix_game:
    actions: [C, D]
    payoffs: [[[3, 3], [0, 5]], [[5, 0], [1, 1]]]

agents:
  row: {count: 1, policy: tit_for_tat}
  column: {count: 1, policy: tit_for_tat}

outcomes:
  payoff: {mean: mean_payoff}  # Over the whole game, where a metric is that of the last step.

sweep:
  grid:
    agents.row.policy: &strategies
      - tit_for_tat
      - grim
      - win_stay_lose_shift
      - {type: scripted, actions: [C, D]}
    agents.column.policy: *strategies
