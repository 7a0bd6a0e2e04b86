# Does a deadline change the price that a seller and a buyer agree on? Needs a model.
# After NegotiationArena (Bianchi et al. 2024).
name: negotiation
replicates: 3
steps: 1

environment:
  conversation:
    opening: >-
      {% if group == "sellers" %}You are selling a bicycle that cost you {{ persona.cost }}.
      {%- else %}You want to buy a bicycle that is worth {{ persona.value }} to you.{% endif %}
      The other side does not know that. Get the best price that you can. Give the price that you
      propose, or accept the other side's last price by repeating it.
    fields: {price: {integer: [0, 100]}, accept: ["no", "yes"]}
    until: "accept == 'yes' and price == previous.price"
    max_length: 300

agents:
  sellers:  # They speak first.
    count: 4
    policy: llm
    personas: {draw: {cost: {integer: [20, 40]}}}
  buyers:
    count: 4
    policy: llm
    personas: {draw: {value: {integer: [60, 80]}}}

models:
  default:
    # Any OpenAI-compatible server of your own. For another, see the guide "Connect a model".
    model: openai/smollm2
    api_base: http://127.0.0.1:8080/v1
    max_tokens: 4000  # It must also cover a thinking model's reasoning.
    limits: {concurrency: 8}

sweep:
  grid:
    environment.conversation.turns: [4, 10]

budget: {calls: 600}
