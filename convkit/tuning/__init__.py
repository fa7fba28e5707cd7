"""The search for the fastest kernel of a call, and the cache of what it found."""
