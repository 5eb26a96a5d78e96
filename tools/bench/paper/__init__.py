"""The experiments of the PFA paper, repeated with the product's Python API."""
