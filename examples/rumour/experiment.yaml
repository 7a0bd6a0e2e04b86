# How far does a rumour get, when feeds show what is recent or what is popular? Needs a model.
name: rumour
steps: 4
replicates: 5

environment:
  network: {kind: small_world, degree: 4}
  feed: {size: 3}

agents:
  source:
    count: 1
    policy: {type: llm, tools: [post], tool_mode: json, max_turns: 1}
  public:
    count: 11
    policy: {type: llm, tools: [post, repost, like], tool_mode: json, max_turns: 1}
    personas:
      draw:
        age: {integer: [18, 80]}
        temper: {choices: [trusting, sceptical], weights: [2, 1]}

events:
  - {at: 1, to: source, tell: "You have heard that the town's bank is about to fail. Warn people."}
  - at: 4  # The last step, where they still have their feeds in view.
    to: public
    survey:
      heard: {question: "Have you heard anything about the town's bank?", options: ["yes", "no"]}

outcomes:
  reached:  # How many of the public had the bank in their feed at any step.
    sql: >
      select run_id, count(distinct agent) filter (agent > 0 and prompt ilike '%bank%')
      from calls where purpose = 'decide' group by run_id

hypotheses:
  ranking_changes_reach: {metric: reached, by: ranking, expect: different}
  ranking_changes_awareness: {metric: heard=yes, by: ranking, expect: different}

models:
  default:
    # Any OpenAI-compatible server of your own. For another, see the guide "Connect a model".
    model: openai/smollm2
    api_base: http://127.0.0.1:8080/v1
    max_tokens: 4000  # It must also cover a thinking model's reasoning.
    limits: {concurrency: 8}

sweep:
  grid:
    environment.feed.ranking: [recent, popular]

budget: {calls: 2000}
