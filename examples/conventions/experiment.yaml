# Do 24 model agents who meet in random pairs settle on one name? Needs a model.
# After Ashery et al.'s study of conventions.
name: conventions
# Every agent plays once in each step. The run ends sooner if all pairs match on the same name.
steps: 20

environment:
  naming_game: {names: [F, J, K, M, Q, R, T, X, Y, Z], turns: false, match: 100, mismatch: -50}

agents:
  players:
    count: 24
    # Each remembers its last 5 games, and sees the names in an order of its own.
    policy: {type: llm, history: 5, shuffle: true}
  committed:
    # A minority that always gives one name. Try: --sweep agents.committed.count=0,2,6
    count: 0
    policy: {type: constant, action: Q}

events:
  - {at: 1, tell: "Try to get as many points as you can."}

models:
  default:
    # Any OpenAI-compatible server of your own. For a hosted model, replace these three lines with
    #   model: openai/gpt-5-mini
    #   api_key_env: OPENAI_API_KEY
    model: openai/smollm2
    api_base: http://127.0.0.1:8080/v1
    # temperature: 0.5  # As in the paper. Most thinking models refuse it.
    max_tokens: 4000  # It must also cover a thinking model's reasoning.
    limits: {concurrency: 8}

budget: {calls: 2000}
