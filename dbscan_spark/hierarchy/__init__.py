"""HDBSCAN over tiles, in NumPy. Threads and Spark run the same steps.

`forest.build_forest` gives the `Forest` of one `min_samples`. Any number of these can follow:

    tree = condense_forest(forest, min_cluster_size)
    label_points(forest, tree, select_clusters(tree, method, epsilon))
    sweep_forest(forest, eps_values)  # if `forest.params.has_border_levels`

docs/hdbscan.md has the argument for exactness.
"""
