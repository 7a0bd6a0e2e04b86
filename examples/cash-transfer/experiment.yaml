# Does a cash transfer to some change how secure everyone feels? Needs a model that can write code.
name: cash-transfer
steps: 3
replicates: 6
clock: {start: 2026-01-05T09:00:00, tick: 1w}

environment:
  ledger: {initial: 20}

agents:
  recipients:
    count: 3
    policy: &villager {type: llm, tools: [pay], tool_mode: json, max_turns: 1}
    personas: {file: villagers.csv, sample: true}
  others:
    count: 3
    policy: *villager
    personas: {file: villagers.csv, sample: true}

events:
  - at: 2
    ask: "Give {amount} coins to every agent in the group recipients."
    variables: {amount: 100}
  - at: end
    survey:
      security: {question: "How secure do you feel about money?", scale: [1, 7], labels: {1: not at all, 7: very}}
      worry: {question: "What is your main worry?"}

hypotheses:
  recipients_feel_safer: {metric: security, by: amount, where: {group: recipients}, expect: higher}
  others_feel_it_too: {metric: security, by: amount, where: {group: others}, expect: different}

models:
  default:
    # Any OpenAI-compatible server of your own. For another, see the guide "Connect a model".
    model: openai/smollm2
    api_base: http://127.0.0.1:8080/v1
    max_tokens: 4000  # It must also cover a thinking model's reasoning.
    limits: {concurrency: 8}

sweep:
  grid:
    events.0.variables.amount: [0, 100]

budget: {calls: 1200}
