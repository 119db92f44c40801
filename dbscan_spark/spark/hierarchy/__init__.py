"""The steps of `dbscan_spark.hierarchy` on Spark."""
