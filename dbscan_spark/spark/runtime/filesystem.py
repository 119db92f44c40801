"""File operations on the local disk or through Hadoop, behind one interface."""

import bz2
import ctypes
import fcntl
import glob
import gzip
import os
import re
import shutil
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlparse

from py4j.protocol import Py4JJavaError
from pyspark.sql import SparkSession

from dbscan_spark.errors import DbscanError, ParameterError
from dbscan_spark.spark.runtime.private_api import get_hadoop_configuration, get_jvm
from dbscan_spark.spark.runtime.session import get_spark_context

_LEASE_SECONDS = 180
_ATOMIC_RENAME_SCHEMES = ("hdfs", "webhdfs", "swebhdfs", "ofs", "o3fs")
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # arguments of Linux's renameat2
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open}


class SessionProvider(Protocol):
    """A Spark session that starts on first use of `spark`."""

    @property
    def spark(self) -> SparkSession: ...

    @property
    def is_private(self) -> bool:
        """Whether this process launches Spark, on this machine only."""


class LocalFileSystem:
    """Paths are absolute, with no scheme."""

    is_local = True
    has_atomic_rename = True

    def qualify(self, path: str) -> str:
        return os.path.realpath(os.path.expanduser(re.sub(r"^file:(//)?", "", path)))

    def to_url(self, path: str) -> str:
        return f"file://{path}"

    def exists(self, path: str) -> bool:
        return os.path.lexists(path)

    def is_directory(self, path: str) -> bool:
        return os.path.isdir(path)

    def list_directory(self, path: str) -> dict[str, bool]:
        """Map each name in the directory `path` to whether it is a directory."""
        return {entry.name: entry.is_dir() for entry in os.scandir(path)}

    def glob(self, pattern: str) -> list[str]:
        return sorted({path for each in expand_braces(pattern) for path in glob.glob(each)})

    def read_head(self, path: str, size: int) -> bytes:
        """Return the first `size` bytes, decompressed according to the extension."""
        with open_local(path, "rb") as file:
            return bytes(file.read(size))

    def read_tail(self, path: str, size: int) -> bytes:
        with open(path, "rb") as file:
            file.seek(-size, os.SEEK_END)
            return file.read()

    def write_bytes(self, path: str, data: bytes) -> None:
        Path(path).write_bytes(data)

    def make_directory(self, path: str) -> None:
        os.makedirs(path, exist_ok=True)

    def remove(self, path: str) -> None:
        if os.path.isdir(path):
            shutil.rmtree(path, ignore_errors=True)
        else:
            Path(path).unlink(missing_ok=True)

    def rename(self, source: str, target: str) -> None:
        os.rename(source, target)

    def copy_permissions(self, source: str, target: str) -> None:
        """Give `target` the mode of `source`, and its group if the user is a member."""
        with suppress(OSError):
            os.chown(target, -1, os.stat(source).st_gid)
        shutil.copymode(source, target)

    def replace_at_once(self, source: str, target: str) -> bool:
        """Exchange two paths so that `target` always exists. Return False if unsupported."""
        if renameat2 := getattr(ctypes.CDLL(None), "renameat2", None):
            paths = (_AT_FDCWD, os.fsencode(source), _AT_FDCWD, os.fsencode(target))
            if renameat2(*paths, _RENAME_EXCHANGE) == 0:
                return True
        if os.path.isdir(source):
            return False
        try:
            os.link(target, backup := f"{source}.old")
        except OSError:  # a directory, or a file system without hard links
            return False
        os.replace(source, target)
        os.rename(backup, source)
        return True

    @contextmanager
    def lock(self, path: str) -> Iterator[Callable[[], bool]]:
        """Lock `path` until this process ends, or raise BlockingIOError. Yields `is_held`."""
        with open(path, "a") as file:

            def is_held() -> bool:  # the last holder may have unlinked the file that was opened
                with suppress(FileNotFoundError):
                    return os.path.samestat(os.fstat(file.fileno()), os.stat(path))
                return False

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not is_held():
                raise BlockingIOError
            try:
                yield is_held
            finally:
                if is_held():
                    os.unlink(path)


class HadoopFileSystem:
    """Paths are full URLs. Reads and writes with the credentials that Spark has."""

    is_local = False

    def __init__(self, spark: SparkSession, path: str) -> None:
        self._hadoop = get_jvm(spark).org.apache.hadoop
        self._path = self._hadoop.fs.Path
        self._conf = get_hadoop_configuration(spark)
        self._fs = self._path(path).getFileSystem(self._conf)
        self.has_atomic_rename = self._fs.getUri().getScheme() in _ATOMIC_RENAME_SCHEMES

    def qualify(self, path: str) -> str:
        return str(self._fs.makeQualified(self._path(path)).toString())

    def to_url(self, path: str) -> str:
        return path

    def exists(self, path: str) -> bool:
        return bool(self._fs.exists(self._path(path)))

    def is_directory(self, path: str) -> bool:
        return bool(self._fs.isDirectory(self._path(path)))

    def list_directory(self, path: str) -> dict[str, bool]:
        statuses = self._fs.listStatus(self._path(path))
        return {status.getPath().getName(): status.isDirectory() for status in statuses}

    def glob(self, pattern: str) -> list[str]:
        statuses = self._fs.globStatus(self._path(pattern)) or []
        return sorted(status.getPath().toString() for status in statuses)

    def read_head(self, path: str, size: int) -> bytes:
        codecs = self._hadoop.io.compress.CompressionCodecFactory(self._conf)
        codec = codecs.getCodec(self._path(path))
        with closing(self._fs.open(self._path(path))) as stream:
            return bytes((codec.createInputStream(stream) if codec else stream).readNBytes(size))

    def read_tail(self, path: str, size: int) -> bytes:
        with closing(self._fs.open(self._path(path))) as stream:
            stream.seek(self._fs.getFileStatus(self._path(path)).getLen() - size)
            return bytes(stream.readNBytes(size))

    def write_bytes(self, path: str, data: bytes, overwrite: bool = True) -> None:
        with closing(self._fs.create(self._path(path), overwrite)) as stream:
            stream.write(data)

    def make_directory(self, path: str) -> None:
        self._fs.mkdirs(self._path(path))

    def remove(self, path: str) -> None:
        self._fs.delete(self._path(path), True)

    def remove_on_exit(self, directory: str) -> None:
        self.make_directory(directory)  # Hadoop ignores a path that does not exist yet
        self._fs.deleteOnExit(self._path(directory))

    def copy_permissions(self, source: str, target: str) -> None:
        status = self._fs.getFileStatus(self._path(source))
        with suppress(Py4JJavaError):
            self._fs.setOwner(self._path(target), None, status.getGroup())
        self._fs.setPermission(self._path(target), status.getPermission())

    def rename(self, source: str, target: str) -> None:
        # Hadoop would move the source into an existing directory.
        if self.exists(target) or not self._fs.rename(self._path(source), self._path(target)):
            raise DbscanError(f"cannot rename {source} to {target}")

    def replace_at_once(self, source: str, target: str) -> bool:
        return False

    @contextmanager
    def lock(self, path: str) -> Iterator[Callable[[], bool]]:
        """Hold a lease on `path`, which expires `_LEASE_SECONDS` after this process is killed."""
        owner = uuid.uuid4().hex.encode()
        if self.exists(path):
            renewed_at = self._fs.getFileStatus(self._path(path)).getModificationTime() / 1000
            if time.time() - renewed_at < _LEASE_SECONDS:
                raise BlockingIOError
            self.remove(path)
        self.write_bytes(path, owner, overwrite=False)
        released, mutex = threading.Event(), threading.Lock()

        def is_held(renew: bool = False) -> bool:
            with mutex:
                is_owner = self.exists(path) and self.read_head(path, len(owner)) == owner
                if is_owner and renew:
                    self.write_bytes(path, owner)
                return is_owner

        def renew_lease() -> None:
            while not released.wait(_LEASE_SECONDS / 6) and is_held(renew=True):
                pass

        renewal_thread = threading.Thread(target=renew_lease, daemon=True)
        renewal_thread.start()
        try:
            yield is_held
        finally:
            released.set()
            renewal_thread.join()
            if is_held():
                self.remove(path)


FileSystem = LocalFileSystem | HadoopFileSystem


def resolve_path(path: str, session: SessionProvider) -> tuple[FileSystem, str]:
    """Return the file system and the qualified form of `path`; by default, Spark's file system."""
    scheme = urlparse(path).scheme if re.match(r"[\w+.-]+:/", path) else ""
    file_system: FileSystem = LocalFileSystem()
    is_default_local = session.is_private and not os.environ.get("HADOOP_CONF_DIR")
    if scheme != "file" and (scheme or not is_default_local):
        if get_spark_context(session.spark):
            hadoop = HadoopFileSystem(session.spark, path)
            file_system = file_system if hadoop.qualify(".").startswith("file:") else hadoop
        elif scheme:
            raise ParameterError(
                f"Spark Connect gives no access to the files at {path}; "
                "use table:NAME, a path that both sides have mounted, or spark-submit"
            )
    return file_system, file_system.qualify(path)


def open_local(path: str, mode: str) -> Any:
    """Open the local file `path`, through gzip or bzip2 if it has that extension."""
    return _OPENERS.get(Path(path).suffix.lower(), open)(path, mode)


def expand_braces(pattern: str) -> list[str]:
    """Expand each `{a,b}` in a Hadoop glob, since Python's globs have no alternatives."""
    match = re.search(r"\{([^{}]*)\}", pattern)
    if not match:
        return [pattern]
    before, after = pattern[: match.start()], pattern[match.end() :]
    return [full for part in match[1].split(",") for full in expand_braces(before + part + after)]


def escape_glob(url: str) -> str:
    """Escape the characters of `url` that Spark's readers would interpret as a glob."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", url)


def get_unique_directory(base: str) -> str:
    """Return a new path inside the directory `base`, without creating it."""
    return f"{base.rstrip('/')}/dbscan-{uuid.uuid4().hex}"


def delete_on_exit(spark: SparkSession, directory: str) -> None:
    """Register `directory` for deletion at JVM exit. Does nothing on Spark Connect."""
    if get_spark_context(spark):
        HadoopFileSystem(spark, directory).remove_on_exit(directory)


def delete_path(spark: SparkSession, path: str) -> None:
    """Delete `path` recursively. Spark Connect can only overwrite it with an empty data set."""
    if get_spark_context(spark):
        HadoopFileSystem(spark, path).remove(path)
    else:
        spark.range(0).write.mode("overwrite").parquet(path)
