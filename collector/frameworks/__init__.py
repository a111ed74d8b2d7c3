"""Adapters for PyTorch, Triton and JAX. Each is imported only once a suite has imported its own."""
