"""The hold: the changes that keep a cluster serving while it is shifted. Incidents, `watch` and drills share it."""
