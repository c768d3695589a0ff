"""`audit` and `forecast`: the rules, the proof of their fixes, and the reports. Other features show its findings."""
