"""From change points to findings, and from findings to alerts."""
