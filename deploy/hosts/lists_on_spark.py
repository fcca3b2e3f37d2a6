"""Write every customer's list as Parquet, with the work divided among the executors of a Spark cluster.

    spark-submit deploy/hosts/lists_on_spark.py MODEL OUT -k 10

OUT is a new folder, at any place that Spark can write to. A shared model's database is named in TRIEREC_STORE.
"""

import argparse
import tempfile
from pathlib import Path

import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from trierec import Recommender


def lists_for_everyone(spark, place, k=10, **options):
    """Return the rows of `Recommender.recommend` as a Spark frame. The options are those of that method."""
    with tempfile.TemporaryDirectory() as folder:
        # A backup is one moment of the record, and a model that is loaded from it carries no password to the executors.
        Recommender.backup(place, Path(folder, "model"))
        model = Recommender.load(Path(folder, "model"), device="cpu")
    users, shared = model.customers, spark.sparkContext.broadcast(model)
    sample = model.recommend(users[:100], k, **options)
    schema = pa.Schema.from_pandas(sample, preserve_index=False).remove_metadata()

    def answer(batches):
        for batch in filter(len, batches):
            rows = shared.value.recommend(batch["user_id"].to_pylist(), k, **options)
            yield from pa.Table.from_pandas(rows, schema, preserve_index=False).to_batches()

    everyone = spark.createDataFrame(pa.table({"user_id": users.tolist()}))
    return everyone.repartition(spark.sparkContext.defaultParallelism).mapInArrow(answer, from_arrow_schema(schema))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("out")
    parser.add_argument("-k", type=int, default=10)
    arguments = parser.parse_args()
    with SparkSession.builder.appName("trierec").getOrCreate() as session:
        lists_for_everyone(session, arguments.model, arguments.k).write.parquet(arguments.out)
