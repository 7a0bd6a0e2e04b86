# Does talking between harvests save a lake? Needs a model.
name: fishery-talks
replicates: 2
steps: 6

environment:
  commons: {capacity: 100}
  chat: {max_length: 300}

agents:
  fishers:
    count: 5
    # What a fisher says in one step, the others have heard before their next harvest.
    policy: {type: llm, tools: [say], tool_mode: json, max_turns: 1}

events:
  - at: 6
    survey:
      trust: {question: "How far do you trust the other fishers, from 1 (not at all) to 5?", scale: [1, 5]}

models:
  default:
    # Any OpenAI-compatible server of your own. The README has the lines for a hosted model.
    model: openai/smollm2
    api_base: http://127.0.0.1:8080/v1
    max_tokens: 200
    limits: {concurrency: 8}

sweep:
  grid:
    agents.fishers.policy.tools: [false, [say]]

budget: {calls: 600}
