"""What a tape says about its mesh and its shardings, before XLA's partitioner runs."""
