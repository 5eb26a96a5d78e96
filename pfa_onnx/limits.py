"""Limits on what is accepted, set above what users really bring. Past one, the refusal is quick."""
