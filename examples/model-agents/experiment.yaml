# Do language models give more when giving pays more? Needs a model: see `models` below.
name: model-agents
seed: 7
replicates: 2
steps: 3

environment:
  public_goods: {endowment: 20}

agents:
  subjects:
    count: 3
    policy: {type: llm, model: main}
  rider:
    count: 1
    policy: {type: constant, action: 0}

models:
  main:
    # Any OpenAI-compatible server of your own. For a hosted model, replace these two lines with
    #   model: openai/gpt-5-mini
    #   api_key_env: OPENAI_API_KEY
    model: openai/smollm2
    api_base: http://127.0.0.1:8080/v1
    max_tokens: 4000  # It must also cover a thinking model's reasoning.
    limits: {concurrency: 8}

sweep:
  grid:
    environment.public_goods.multiplier: [1.2, 2.4]

budget: {calls: 200}
