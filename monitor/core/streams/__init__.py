"""Each stream's recent samples and state, and the model's decisions on them."""
