# Where do ten personas' opinions go in 100 one-to-one exchanges? Needs a model.
# After Chuang et al.'s study of opinion dynamics. Here agents rate their own opinions.
name: opinion-exchange
# An exchange takes two steps: one agent speaks, and then another listens.
steps: 200

environment:
  pairwise_opinions:
    topic: "The claim is that a four-day working week would leave the country better off."
    scale: [-2, 2]
    whole: true
    start: even   # Two agents at each opinion, in the order of people.csv.
    pairs: 1
    turns: true

agents:
  people:
    count: 10
    personas: people.csv
    policy: {type: llm, tools: [argue], tool_mode: json, max_turns: 1, history: 20}

events:
  - {at: 1, tell: "When it is your turn to speak, first use the tool argue, in a sentence or two."}

models:
  default:
    # Any OpenAI-compatible server of your own. For a hosted model, replace these three lines with
    #   model: openai/gpt-5-mini
    #   api_key_env: OPENAI_API_KEY
    model: openai/smollm2
    api_base: http://127.0.0.1:8080/v1
    max_tokens: 4000  # It must also cover a thinking model's reasoning.

budget: {calls: 1200}
