# How fast must grass regrow to feed both sheep and wolves? Agents are born and die.
# After Wilensky's Wolf Sheep Predation (1997).
name: wolves-and-sheep
replicates: 5
steps: 200
plugins: [pasture.py]

environment:
  pasture: {side: 50}

agents:
  sheep: {count: 500, policy: forager}
  wolves: {count: 50, policy: forager}

record: {decisions: false}

sweep:
  grid:
    environment.pasture.regrowth: [10, 20, 40]
