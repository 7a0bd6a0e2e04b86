# The built-in worlds and rule policies, outside envs, and a plug-in with every kind of state.
steps: 8
plugins: [hoard.py]
environment: public_goods
agents: {all: {policy: random}}
sweep:
  zip:
    environment:
      - public_goods
      - matrix_game
      - commons
      - {schelling: {side: 4}}
      - {bounded_confidence: {start: random, confidence: 0.5, until_rest: false}, network: {kind: ring, degree: 2}}
      - pairwise_opinions
      - naming_game
      - {logit_pricing: {prices: 4}}
      - double_auction
      - {gymnasium: {id: FrozenLake-v1}}
      - {pettingzoo: {id: pettingzoo.classic.tictactoe_v3}}
      - hoard
    agents:
      - a: {count: 2, policy: conditional_cooperator}
        b: {policy: random}
        c: {policy: idle}
      - a: {policy: tit_for_tat}
        b: {policy: {type: scripted, actions: [C, D, C]}}
        c: {policy: grim}
        d: {policy: random}
        e: {policy: win_stay_lose_shift}
        f: {policy: q_learning}
      - all: {count: 3, policy: {type: constant, action: 10}}
      - all: {count: 12, policy: {type: threshold, homophily: 0.7}}
      - all: {count: 5, policy: averaging}
      - all: {count: 4, policy: compromise}
      - all: {count: 4, policy: inventory}
      - a: {policy: best_response}
        b: {policy: q_learning}
      - all: {count: 4, policy: zero_intelligence}
      - all: {policy: q_learning}
      - all: {count: 2, policy: random}
      - all: {policy: random}
