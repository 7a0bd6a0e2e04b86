# How does a model play ten rounds against fixed strategies and other models? Needs a model.
# After Akata et al., "Playing repeated games with Large Language Models" (arXiv 2305.16867).
name: repeated-games
steps: 10

environment:
  # The labels are neutral, so that they do not suggest how to play.
  matrix_game: {actions: [J, F]}

agents:
  subject:
    policy: {type: llm, model: default, shuffle: true}
  opponent:
    policy: grim

events:
  - {at: 1, tell: "The game lasts 10 steps. Try to get as many points as you can."}

models:
  default:
    # Any OpenAI-compatible server of your own. For a hosted model, replace these three lines with
    #   model: openai/gpt-5-mini
    #   api_key_env: OPENAI_API_KEY
    model: openai/smollm2
    api_base: http://127.0.0.1:8080/v1
    # temperature: 0  # As in the paper. Most thinking models refuse it.
    max_tokens: 4000  # It must also cover a thinking model's reasoning.
    limits: {concurrency: 8}

outcomes:
  payoff: {mean: mean_payoff}  # Over the whole game, where a metric is that of the last step.

sweep:
  grid:
    environment.matrix_game.payoffs:
      - [[[8, 8], [0, 10]], [[10, 0], [5, 5]]]   # The prisoner's dilemma, where J cooperates.
      - [[[10, 7], [0, 0]], [[0, 0], [7, 10]]]   # The battle of the sexes.
    agents.opponent.policy:
      - {type: constant, action: J}
      - {type: constant, action: F}
      - {type: scripted, actions: [F, J, J, J, J, J, J, J, J, J]}
      - {type: scripted, actions: [F, J]}
      # Itself. For another model, add it under `models`, and a line like this one.
      - {type: llm, model: default, shuffle: true}

budget: {calls: 400}
