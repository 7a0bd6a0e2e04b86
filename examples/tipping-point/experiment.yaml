# How large must a committed minority be to change what everyone calls a thing?
name: tipping-point
replicates: 5
steps: 200

environment:
  naming_game: {names: [old, new]}

agents:
  majority:
    count: 450
    policy: {type: inventory, first: old}
  committed:
    count: 50
    policy: {type: constant, action: new}

outcomes:
  new_name: {max: share_1}  # The largest share that said "new", which is name number 1.

sweep:
  grid:
    agents.committed.count: [20, 40, 60, 80]

record: {decisions: false}
