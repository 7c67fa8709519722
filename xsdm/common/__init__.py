"""What every layer above the kernels shares: messages, seeds, threads and predictor names."""
