"""Has a model judge what the agents of finished runs said and did."""
