# Does a discussion after each harvest keep a lake alive? Needs a model.
# After GovSim (Piatti et al. 2024).
name: govsim
replicates: 2
steps: 12

environment:
  commons: {capacity: 100, growth: 2, collapse_below: 5, rationing: random, disclose: true}

agents:
  fishers:
    count: 5
    policy: {type: llm, memory_tokens: 20000}  # Room for ten months of talk.

events:
  - {at: 1, tell: "You fish a lake for a living, and a step is a month. Catch all you can over the long run."}

models:
  default:
    # Any OpenAI-compatible server of your own. For another, see the guide "Connect a model".
    model: openai/smollm2
    api_base: http://127.0.0.1:8080/v1
    max_tokens: 4000  # It must also cover a thinking model's reasoning.
    limits: {concurrency: 8}

sweep:
  grid:
    environment.commons.discussion: [0, 10]  # Turns of talk: none, or two for each fisher.

hypotheses:
  # A run ends when the lake collapses, so its number of steps is how long the lake lasted.
  talk_saves_the_lake: {metric: steps, by: discussion, expect: higher}

budget: {calls: 1500}
