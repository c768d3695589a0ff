"""Shiftbook. The README lists what is public; all else is internal."""
