# How do a rule, a Q-learner and a language model share a public good? Needs a model.
name: mixed-players
replicates: 2
steps: 10

environment:
  public_goods: {endowment: 4, multiplier: 2}

agents:
  rule: {policy: conditional_cooperator}
  learner:
    policy: {type: q_learning, learning_rate: 0.5, exploration: {steps: 8}}
  model: {policy: llm}

models:
  default: {model: openai/smollm2, api_base: "http://127.0.0.1:8080/v1", max_tokens: 4000}

budget: {calls: 100}
