"""The runbooks, one to a file. The flows and their parameters are Shiftbook's public Python surface."""
