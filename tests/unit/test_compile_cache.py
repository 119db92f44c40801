"""The kernel cache as an executor uses it, in new processes and on a copy of the package.

The copy gains a kernel of one line, which compiles at once, and its callee in another file.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import dbscan_spark

_CALLER = """
from dbscan_spark.kernel.callee import get_number
from dbscan_spark.kernel.compiler import kernel

@kernel
def call():
    return get_number()
"""
_CALLEE = """
from dbscan_spark.kernel.compiler import inline

@inline
def get_number():
    return {}
"""
_RUN = """
from dbscan_spark.kernel.caller import call
print(call(), "loaded" if call.stats.cache_hits else "compiled")
"""


@pytest.fixture
def package(tmp_path):
    copy = tmp_path / "library" / "dbscan_spark"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(dbscan_spark.__file__).parent, copy, ignore=ignore)
    (copy / "kernel" / "caller.py").write_text(_CALLER)
    (copy / "kernel" / "callee.py").write_text(_CALLEE.format(1))
    return copy


@pytest.fixture
def run_kernel(package, tmp_path):
    """Call the kernel in a new process, whose home is `home` and temporary directory `tmp`."""
    (tmp_path / "tmp").mkdir()
    env = {k: v for k, v in os.environ.items() if k not in ("XDG_CACHE_HOME", "NUMBA_CACHE_DIR")}
    env |= {"HOME": tmp_path / "home", "TMPDIR": tmp_path / "tmp", "PYTHONPATH": package.parent}

    def call(**variables):
        command = [sys.executable, "-c", _RUN]
        return subprocess.check_output(
            command, text=True, stderr=subprocess.PIPE, cwd=tmp_path, env=env | variables
        ).strip()

    return call


def list_cache_files(directory):
    return list(directory.glob("**/dbscan_spark-*/call-*"))


@pytest.mark.slow
def test_code_is_reused_until_it_is_corrupt_or_a_callee_changes(run_kernel, package, tmp_path):
    assert [run_kernel(), run_kernel()] == ["1 compiled", "1 loaded"]
    (file,) = list_cache_files(tmp_path / "home")
    file.write_bytes(file.read_bytes()[:100])
    assert run_kernel() == "1 compiled"
    (package / "kernel" / "callee.py").write_text(_CALLEE.format(22))
    assert run_kernel() == "22 compiled"


@pytest.mark.slow
def test_only_transitive_imports_invalidate_the_cache(run_kernel, package):
    kernel_directory = package / "kernel"
    (kernel_directory / "constants.py").write_text("NUMBER = 1")
    callee = "from dbscan_spark.kernel import constants" + _CALLEE.format("constants.NUMBER")
    (kernel_directory / "callee.py").write_text(callee)
    assert run_kernel() == "1 compiled"
    (kernel_directory / "grid.py").write_text("")
    assert run_kernel() == "1 loaded"
    (kernel_directory / "constants.py").write_text("NUMBER = 22")
    assert run_kernel() == "22 compiled"


def test_cache_works_from_a_zip_with_no_writable_home(run_kernel, package, tmp_path):
    archive = shutil.make_archive(tmp_path / "package", "zip", package.parent)
    shutil.rmtree(package)
    (tmp_path / "home").touch()  # unlike permissions, a file at that path also blocks root
    assert [run_kernel(PYTHONPATH=archive), run_kernel(PYTHONPATH=archive)] == [
        "1 compiled",
        "1 loaded",
    ]
    assert list_cache_files(tmp_path / "tmp")


def test_a_directory_that_others_can_write_is_not_used(run_kernel, tmp_path):
    (tmp_path / "home").touch()
    shared = tmp_path / "tmp" / f"dbscan_spark-{os.getuid()}"
    shared.mkdir()
    shared.chmod(0o777)
    assert run_kernel() == "1 compiled"
    assert not list_cache_files(tmp_path)


def test_numba_cache_dir_takes_precedence(run_kernel, tmp_path):
    run_kernel(NUMBA_CACHE_DIR=tmp_path / "custom")
    assert list_cache_files(tmp_path) == list_cache_files(tmp_path / "custom") != []


@pytest.mark.slow
def test_bounds_checking_recompiles_and_rejects_a_negative_index(run_kernel, package):
    callee = "import numpy as np\nVALUES = np.arange(3)" + _CALLEE.format(
        "VALUES[1:][VALUES[0] - 1]"
    )
    (package / "kernel" / "callee.py").write_text(callee)
    assert run_kernel().endswith("compiled")
    with pytest.raises(subprocess.CalledProcessError) as failure:
        run_kernel(NUMBA_BOUNDSCHECK="1")
    assert "IndexError" in failure.value.stderr
