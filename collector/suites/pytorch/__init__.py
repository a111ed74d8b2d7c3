"""`--suite torch`: the layers of public models, forward and backward, as PyTorch runs them."""
