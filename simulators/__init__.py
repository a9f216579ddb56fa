"""What the world does: systems, their models and their simulated fleets."""
