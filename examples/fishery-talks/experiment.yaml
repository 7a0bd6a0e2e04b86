# Does talking between harvests save a lake? Needs a model.
# After GovSim (Piatti et al. 2024).
name: fishery-talks
replicates: 2
steps: 12

environment:
  commons: {capacity: 100, growth: 2, collapse_below: 5, disclose: true}
  chat: {max_length: 300}

agents:
  fishers:
    count: 5
    # Before each harvest, a fisher has four turns in which to speak, or to hear what was said.
    policy: {type: llm, tools: [say, messages], tool_mode: json, max_turns: 4}

events:
  - {at: 1, tell: "You fish a lake for a living, and a step is a month. Catch all you can over the long run."}
  - at: 12
    survey:
      trust: {question: "How far do you trust the other fishers, from 1 (not at all) to 5?", scale: [1, 5]}

models:
  default:
    # Any OpenAI-compatible server of your own. For another, see the guide "Connect a model".
    model: openai/smollm2
    api_base: http://127.0.0.1:8080/v1
    max_tokens: 4000  # It must also cover a thinking model's reasoning.
    limits: {concurrency: 8}

sweep:
  grid:
    agents.fishers.policy.tools: [false, [say, messages]]

hypotheses:
  # A run ends when the lake collapses, so its number of steps is how long the lake lasted.
  talk_saves_the_lake: {metric: steps, by: tools, expect: higher}

budget: {calls: 2000}
