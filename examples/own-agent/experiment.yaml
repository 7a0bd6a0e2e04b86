# Does a model give more if it plans and reflects? A model agent of your own. Needs a model.
name: own-agent
steps: 3
replicates: 2
plugins: [planner.py]

environment: public_goods

agents:
  subjects: {count: 3, policy: planner}

models:
  default:
    model: openai/smollm2
    api_base: http://127.0.0.1:8080/v1
    max_tokens: 4000  # It must also cover a thinking model's reasoning.

sweep:
  grid:
    agents.subjects.policy: [llm, planner]

budget: {calls: 400}
