"""PySpark's worker daemon for the command's local session, with the package already imported.

Workers fork from it, so it must have a single thread: a child inherits the locks that other
threads hold at the fork, but not the threads that would release them.
"""

import gc
import os
import runpy
import sys
from importlib import import_module

# Without these, importing NumPy, SciPy and PyArrow starts a thread pool or a purging thread.
_SINGLE_THREAD_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
}

if __name__ == "__main__":
    os.environ.update(_SINGLE_THREAD_ENVIRONMENT)
    # Spark puts its zipped copy of PySpark first, which has no bytecode and compiles on each start.
    sys.path.sort(key=lambda entry: entry.endswith((".zip", ".jar")))
    for module in ("pyspark.worker", "dbscan_spark.api"):
        import_module(module)
    if len(os.listdir("/proc/self/task")) > 1:
        # Another build of a library started a thread. Spark's own daemon imports after the fork.
        os.execv(sys.executable, [sys.executable, "-m", "pyspark.daemon", *sys.argv[1:]])
    gc.freeze()  # otherwise each worker's garbage collections traverse all imported objects
    runpy.run_module("pyspark.daemon", run_name="__main__")
