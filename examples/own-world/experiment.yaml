# How widely does the crowd at a bar swing, if it is fun only when it is not crowded?
# El Farol, as a world and a policy of your own.
name: own-world
replicates: 5
steps: 100
plugins: [el_farol.py]

environment:
  el_farol: {seats: 60}

agents:
  regulars:
    count: 100
    policy: {type: fickle}

sweep:
  grid:
    agents.regulars.policy.switch: [0.05, 0.2, 0.8]
