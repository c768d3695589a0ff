"""Every mutation: the kinds of change, the journal that is written before each, and the lock."""
