"""Shiftbook. The public Python surface is the flows in `shiftbook.flows`; all else is internal."""
