"""A staged catalog table, which is renamed or, if the catalog cannot rename, copied."""

import re
import uuid
from contextlib import ExitStack, suppress

from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import SparkSession

from dbscan_spark.errors import ParameterError, summarize_error
from dbscan_spark.io.write.staging import StagedOutput, log_failure
from dbscan_spark.spark.features.columns import quote_name

_WRITTEN = "dbscan_spark.written"  # "true", or "false" while the table is being copied
# Properties that describe the stored data and are set by the catalog or the writer.
_GENERATED = re.compile(r"transient_lastDdlTime|current-snapshot-id|format|option\..*")
_REDACTED = "*********(redacted)"


class StagedTable(StagedOutput):
    """The table `name` in the format `provider`. It is replaced only with `overwrite`."""

    def __init__(
        self,
        spark: SparkSession,
        name: str,
        provider: str | None,
        *,
        is_partitioned: bool,
        overwrite: bool,
    ) -> None:
        if not re.fullmatch(r"\w+(\.[\w-]+)*", name):
            raise ParameterError(f"{name!r} is not a table name such as table:sales.stops")
        self._spark, self.name, self._provider, self._overwrite = spark, name, provider, overwrite
        staged = f"{name}__staging_{uuid.uuid4().hex[:12]}"
        names = (name, staged, f"{staged}_probe", f"{name}__previous")
        self.target, self.staged, self._probe, self.previous = (
            ".".join(map(quote_name, each.split("."))) for each in names
        )
        self._is_partitioned, self._can_rename = is_partitioned, True

    def is_in_memory(self) -> bool:
        """Return whether the table's catalog is lost when the Spark application ends."""
        conf, (first_part, dot, _) = self._spark.conf, self.name.partition(".")
        has_catalog = dot and conf.get(f"spark.sql.catalog.{first_part}", None)
        catalog = first_part if has_catalog else self._spark.catalog.currentCatalog()
        plugin = conf.get(f"spark.sql.catalog.{catalog}", None) or "builtin"
        uses_metastore = plugin.endswith(("builtin", ".DeltaCatalog"))
        return uses_metastore and conf.get("spark.sql.catalogImplementation") == "in-memory"

    def list_files(self) -> list[str]:
        """Return the URLs of the existing table's data files."""
        return self._spark.table(self.target).inputFiles() if self._exists(self.target) else []

    def validate(self) -> None:
        for table in filter(self._exists, (self.target, self.previous)):
            if _WRITTEN not in self._read_properties(table):
                raise ParameterError(
                    f"this job did not write the table {table.replace('`', '')}, so it is never "
                    "replaced; choose another name or drop it yourself"
                )
        properties = self._read_properties(self.target)
        if properties.get(_WRITTEN) == "true" and not self._overwrite:
            raise ParameterError(f"the table {self.name} exists; pass --overwrite to replace it")
        if keys := [key for key, value in properties.items() if value == _REDACTED]:
            raise ParameterError(
                f"--overwrite cannot keep the property {keys[0]!r} of the table {self.name}, whose "
                "value Spark redacts; unset it, or change spark.sql.redaction.options.regex"
            )

    def reserve(self, cleanup: ExitStack) -> None:
        """Run each catalog operation on a one-row table, so that none fails after clustering."""
        for table in (self.staged, self._probe):
            cleanup.callback(log_failure(f"cannot drop the table {table}")(self._remove), table)
        try:
            self._create_probe()
            with suppress(PySparkException, Py4JJavaError):
                self._move(self._probe, self.staged)
            # Some catalogs rename a partitioned table without updating its partitions' locations.
            if not self._exists(self.staged) or self._spark.table(self.staged).isEmpty():
                self._can_rename = False
                self._remove(self.staged)
                self._create_probe()
                self._move(self._probe, self.staged)
        except (PySparkException, Py4JJavaError) as error:
            raise ParameterError(
                f"cannot create the table {self.name} with table properties: "
                f"{summarize_error(error)}"
            ) from error
        self._remove(self.staged)
        self.recover()
        self.validate()

    def prepare(self) -> None:
        self._set_properties(self.staged, self._get_new_properties())

    def uninstall(self) -> None:
        if self._is_installing and not self._exists(self.staged):
            self._remove(self.target)

    def recover(self) -> None:
        for table in (self.target, self.previous):
            if self._read_properties(table).get(_WRITTEN) == "false":
                self._remove(table)
        super().recover()

    def _create_probe(self) -> None:
        self._remove(self._probe)
        row = self._spark.range(1, numPartitions=1).selectExpr("id", "id AS part")
        partition_by = ["part"] if self._is_partitioned else None
        row.write.saveAsTable(self._probe, self._provider, partitionBy=partition_by)
        self._set_properties(self._probe, self._get_new_properties())

    def _exists(self, name: str) -> bool:
        return self._spark.catalog.tableExists(name)

    def _remove(self, name: str) -> None:
        if self._exists(name):
            self._spark.sql(f"DROP TABLE {name}")

    def _move(self, source: str, destination: str) -> None:
        if self._can_rename:
            # The unqualified name keeps the namespace; Spark rejects a catalog name here. A rename
            # fails if the destination exists, so concurrent runs cannot mix their rows.
            self._spark.sql(f"ALTER TABLE {source} RENAME TO {destination.rpartition('.')[2]}")
        else:
            self._copy(source, destination)
            if source != self.target:  # which stays readable until the next copy replaces it
                self._remove(source)

    def _copy(self, source: str, destination: str) -> None:
        """Replace `destination`, in one transaction if the catalog has them."""
        spark = self._spark
        writer = spark.table(source).writeTo(destination).tableProperty(_WRITTEN, "false")
        details = {row[0]: row[1] for row in spark.sql(f"DESCRIBE EXTENDED {source}").collect()}
        if provider := details.get("Provider"):
            writer = writer.using(provider)
        columns = spark.catalog.listColumns(source)
        if names := [quote_name(column.name) for column in columns if column.isPartition]:
            writer = writer.partitionedBy(*names)  # type: ignore[arg-type]
        try:
            writer.createOrReplace()
        except AnalysisException as error:
            if error.getCondition() != "UNSUPPORTED_FEATURE.TABLE_OPERATION":
                raise
            self._remove(destination)
            writer.create()
        self._set_properties(destination, self._read_properties(source))

    def _get_new_properties(self) -> dict[str, str]:
        return self._read_properties(self.target) | {_WRITTEN: "true"}

    def _read_properties(self, table: str) -> dict[str, str]:
        """Return the properties that a replacement inherits, including `comment`."""
        if not self._exists(table):
            return {}
        rows = self._spark.sql(f"SHOW TBLPROPERTIES {table}").collect()
        properties = {key: value for key, value in rows if not _GENERATED.fullmatch(key)}
        comment = self._spark.catalog.getTable(table).description
        return properties | ({"comment": comment} if comment else {})

    def _set_properties(self, table: str, properties: dict[str, str]) -> None:
        assignments = ", ".join(["? = ?"] * len(properties))
        arguments = [text for pair in properties.items() for text in pair]
        self._spark.sql(f"ALTER TABLE {table} SET TBLPROPERTIES ({assignments})", arguments)
