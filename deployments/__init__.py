"""Ways to run simsweep against services that outlast a command."""
