"""Time cosine DBSCAN on TF-IDF rows beside scikit-learn, and check that the results agree.

    python scripts/bench_sparse.py TEXT_FILE --rows 100000 --eps 0.1 0.3 0.5

TEXT_FILE has one document on each line. Words are hashed to 262,144 features, as in HashingTF.
"""

import argparse
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from bench.process import get_peak_bytes, reset_peak_memory
from sklearn.cluster import DBSCAN
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
from sklearn.metrics import adjusted_rand_score

from dbscan_spark import dbscan, dbscan_array

MIN_SAMPLES = 5
WARM_UP_ROWS = 2000


def load_matrix(path, row_count):
    lines = path.read_text("utf-8").splitlines()
    selected = np.random.default_rng(0).choice(len(lines), row_count, replace=False)
    vectorizer = HashingVectorizer(n_features=2**18, alternate_sign=False, norm=None)
    matrix = TfidfTransformer().fit_transform(vectorizer.transform(lines[i] for i in selected))
    return matrix[np.diff(matrix.indptr) > 0]


def prepare_array(matrix, directory):
    return partial(dbscan_array, matrix, metric="cosine", min_samples=MIN_SAMPLES)


def prepare_sklearn(matrix, directory):
    def run(eps):
        model = DBSCAN(eps, min_samples=MIN_SAMPLES, metric="cosine", n_jobs=-1).fit(matrix)
        return model.labels_, np.isin(np.arange(matrix.shape[0]), model.core_sample_indices_)

    return run


def prepare_spark(matrix, directory):
    from pyspark.ml.linalg import VectorUDT
    from pyspark.sql import SparkSession
    from pyspark.sql import types as T

    os.environ["PYSPARK_PYTHON"] = sys.executable
    settings = {"spark.ui.showConsoleProgress": False}
    spark = SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()
    row_count, dimensions = matrix.shape
    fields = {
        "type": np.zeros(row_count, np.int8),
        "size": np.full(row_count, dimensions, np.int32),
        "indices": pa.ListArray.from_arrays(matrix.indptr, matrix.indices.astype(np.int32)),
        "values": pa.ListArray.from_arrays(matrix.indptr, matrix.data),
    }
    vectors, path = pa.record_batch(fields).to_struct_array(), f"{directory}/{row_count}.parquet"
    table = pa.table({"id": np.arange(row_count), "features": vectors})
    pq.write_table(table, path, row_group_size=10_000)
    schema = T.StructType().add("id", "long").add("features", VectorUDT())

    def run(eps):
        rows = spark.read.schema(schema).parquet(path)
        labeled = dbscan(rows, "features", eps=eps, min_samples=MIN_SAMPLES, metric="cosine")
        table = labeled.selectExpr("id", "cluster", "point_type = 'core'").toArrow().sort_by("id")
        return table[1].to_numpy(), table[2].to_numpy()

    return run


def main():
    implementations = {"array": prepare_array, "spark": prepare_spark, "sklearn": prepare_sklearn}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("text_file", type=Path)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--eps", type=float, nargs="+", default=[0.1, 0.3, 0.5])
    parser.add_argument("--run", nargs="+", choices=implementations, default=list(implementations))
    arguments = parser.parse_args()
    matrix, first_results = load_matrix(arguments.text_file, arguments.rows), {}
    print(f"{matrix.shape[0]:,} rows, {matrix.nnz / matrix.shape[0]:.1f} entries each")
    with tempfile.TemporaryDirectory() as directory:
        for name in arguments.run:
            implementations[name](matrix[:WARM_UP_ROWS], directory)(eps=0.1)
            run, process = implementations[name](matrix, directory), psutil.Process()
            for eps in arguments.eps:
                reset_peak_memory(process)
                loaded_bytes, started = process.memory_info().rss, time.perf_counter()
                labels, is_core = run(eps=eps)
                seconds = time.perf_counter() - started
                first_labels, first_is_core = first_results.setdefault(eps, (labels, is_core))
                agrees = (is_core == first_is_core).all() and (
                    adjusted_rand_score(labels[is_core], first_labels[is_core]) == 1
                )
                print(
                    f"{name}, eps {eps}: {seconds:.2f} s, {labels.max() + 1:,} clusters, "
                    f"{(get_peak_bytes(process) - loaded_bytes) >> 20} MB more in this process, "
                    f"cores {'agree' if agrees else 'DIFFER'}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
