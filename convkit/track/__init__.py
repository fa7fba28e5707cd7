"""Change detection, handed on from `convtrack`."""

from convtrack.analysis.changes import Change, find_changes

__all__ = ["Change", "find_changes"]
