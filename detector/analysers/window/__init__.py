"""The window detector: a network and a novelty score, on windows of 32 flows."""
