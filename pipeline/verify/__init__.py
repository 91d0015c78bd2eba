"""Input data, reference results, and the comparison of outputs with them."""
