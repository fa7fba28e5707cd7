"""What is kept: results, comparisons, triage and the results branch."""
