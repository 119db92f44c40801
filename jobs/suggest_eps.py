"""For spark-submit, with the arguments of `dbscan-spark suggest-eps`."""

import sys

from dbscan_spark.job.cli import main

if __name__ == "__main__":
    sys.exit(main(["suggest-eps", *sys.argv[1:]]))
