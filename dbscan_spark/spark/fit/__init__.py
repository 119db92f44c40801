"""The five steps of `dbscan`: plan, partition, cluster, merge and label."""
