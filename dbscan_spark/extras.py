"""The optional dependencies that file formats and coordinate reference systems need."""

from importlib.util import find_spec

from dbscan_spark.errors import ParameterError


def require_modules(subject: str, extra: str, *modules: str) -> None:
    """Raise ParameterError, with the install command, unless `modules` of `extra` are installed."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise ParameterError(
            f"{subject} needs {' and '.join(missing)}; install this package with its {extra} "
            f"extra, or run: pip install {' '.join(missing)}"
        )
