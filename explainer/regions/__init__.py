"""BnBAD (Menzies, 2020): regions, contrast rules, plans and novelty."""
