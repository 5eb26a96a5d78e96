"""Limits on what is accepted, set above what users really bring. Past one, the refusal is quick."""

MAX_RECIPE_BYTES = 256 * 10**6  # a JSON report holds every spectrum: about 20 bytes a filter

FEWEST_SAMPLES = 16
MOST_SAMPLES = 250_000
SAMPLE_BYTES = 2**30  # one input of one sample
SPOOL_BYTES = 32 * 2**30  # all samples, once decompressed or decoded into a temporary file
IMAGE_PIXELS = 150_000_000
TEXT_BYTES = 256 * 2**20  # a file of sentences or labels

MOST_NODES = 200_000  # in a model, counting subgraphs and every call of a local function
MOST_NESTING = 24  # subgraphs and local functions inside one another

MOST_LAYER_INPUTS = 20_000  # that one filter reads at one shift; their covariance alone takes 1.6 GB
