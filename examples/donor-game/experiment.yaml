# Does a society of model agents grow generous over generations? Needs a model.
# After Vallinder and Hughes (2024).
name: donor-game
steps: 10  # Generations.
plugins: [donor_game.py]

environment:
  donor_game: {rounds: 12}

agents:
  players:
    count: 12
    policy: {type: llm, history: 1}

models:
  default:
    # Any OpenAI-compatible server of your own. For another, see the guide "Connect a model".
    model: openai/smollm2
    api_base: http://127.0.0.1:8080/v1
    max_tokens: 4000  # It must also cover a thinking model's reasoning.
    limits: {concurrency: 8}

budget: {calls: 1500}
