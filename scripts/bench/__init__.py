"""The benchmark: workloads, implementations, the processes that run them, and tables."""
