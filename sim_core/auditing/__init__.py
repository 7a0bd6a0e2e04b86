"""`audit`: whether a finding survives changes that should not matter."""
