# Replicate 0 is done. In replicate 1 the control is done, and the arm is paused in mid-step.
steps: 5
replicates: 2
clock: {tick: 1h}
environment:
  public_goods: {endowment: 4}
  ledger: {}
  chat: {}
  feed: {}
  places: {}
  network: {kind: ring, degree: 2}
agents:
  subjects:
    count: 2
    policy: {type: llm, tools: [say, post, pay], tool_mode: json, max_turns: 1}
    personas: {draw: {age: {integer: [18, 80]}}}
  learner: {policy: q_learning}
events:
  - {at: 1, tell: "Be kind."}
  - {at: 2, ask: "Give 0 a coin."}
  - {at: 2, survey: {trust: {question: "Trust?", options: [agree, disagree]}}}
fork:
  at: 3
  arms: {boost: [{set: {environment.public_goods.multiplier: 2.5}}]}
models:
  default: {model: openai/fake, api_base: "http://127.0.0.1:1/v1", transport: direct}
