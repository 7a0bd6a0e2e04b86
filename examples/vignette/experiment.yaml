# Do an applicant's job and origin change support for admitting them? Needs a model.
name: vignette
agents:
  people:
    count: 200
    policy: llm
    personas:
      draw: {age: {integer: [18, 80]}, politics: [left, centre, right]}
      assign: {origin: [Mexico, Germany], job: [janitor, doctor]}
events:
  - at: end
    intro: "Someone from {{ persona.origin }}, who is a {{ persona.job }}, applies to move to your country."
    remember: true
    survey:
      support: {question: "Should they be admitted?", scale: [1, 7], labels: {1: never, 7: surely}}
      vote: {question: "How would you vote?", options: [admit, reject], shuffle: true}
hypotheses:
  doctors_are_preferred: {metric: support, by: job, baseline: janitor, expect: higher}
models:
  # Any OpenAI-compatible server of your own. For another, see the guide "Connect a model".
  default: {model: openai/smollm2, api_base: "http://127.0.0.1:8080/v1", max_tokens: 4000}
budget: {calls: 5000}
