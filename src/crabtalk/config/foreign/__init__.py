"""Read the set-up that people have written for other agents."""
