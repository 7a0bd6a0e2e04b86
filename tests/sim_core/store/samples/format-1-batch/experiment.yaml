# Replicate 0 is done and judged. Replicate 1 waits for a batch in its last step.
steps: 3
replicates: 2
plugins: [generations.py]
environment:
  conversation: {turns: 2, opening: "Agree on a price."}
  generations: {}
agents:
  traders: {count: 2, policy: llm}
outcomes:
  youngest: {max: newest}
  spoken: {sql: "select run_id, count(*) from turns group by run_id"}
  fair: {judge: "Was it fair?"}
models:
  default:
    model: openai/fake
    api_base_env: SAMPLE_SERVER
    batch: true
    patience: 0
    max_tokens: 20
    price: {input: 1000, output: 10000}
