# Into how many clusters does a public split when people heed only opinions near their own?
name: echo-chambers
replicates: 10
steps: 100

environment:
  bounded_confidence: {start: random}

agents:
  public:
    count: 200
    policy: averaging

sweep:
  grid:
    environment.bounded_confidence.confidence: [0.05, 0.1, 0.15, 0.2, 0.3]
