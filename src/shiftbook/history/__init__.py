"""`history`: past drills and incidents, and which zones are due for a drill."""
