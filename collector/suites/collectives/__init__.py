"""`--suite collectives`: NCCL between GPUs, or Gloo on the CPU device, with one process a rank."""
