"""Limits on what is accepted, set above what users really bring. Past one, the refusal is quick."""

MAX_RECIPE_BYTES = 256 * 10**6  # a JSON report holds every spectrum: about 20 bytes a filter
