"""For spark-submit, with the arguments of `dbscan-spark hdbscan`."""

import sys

from dbscan_spark.job.cli import main

if __name__ == "__main__":
    sys.exit(main(["hdbscan", *sys.argv[1:]]))
