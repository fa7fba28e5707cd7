"""convkit's asv benchmarks. `convkit` is the commit under test here, and all else comes from the checkout."""
