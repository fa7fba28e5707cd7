"""The commands that only convkit has."""
