import sys

from dbscan_spark.job.cli import main

sys.exit(main())
