# Release 0.1.0 ran this against a server that did in step 2 what each system message says. It also
# ran it with `options: {seed: 1}`, and with a secret in `options.extra_headers`.
steps: 3
replicates: 2
environment: public_goods
agents:
  subjects:
    policy: {type: llm, retries: 0, max_invalid: 1}
models:
  default: {model: openai/fake, api_base: "http://127.0.0.1:8080/v1", transport: direct}
sweep:
  grid:
    agents.subjects.policy.system: [Be blank., Be suspended., Disown it., Be sound.]
