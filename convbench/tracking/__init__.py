"""What convtrack asks about convkit: the names of its series, and the scoreboard."""
