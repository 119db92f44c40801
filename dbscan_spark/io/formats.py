"""File formats and compression codecs by extension."""

import re

TABLE_PREFIX = "table:"
NO_PATH = "-"
LAS_FORMATS = ("las", "laz")
OGR_FORMATS = ("geojson", "gpkg")
_COMPRESSIONS = {"gz": "gzip", "bz2": "bzip2"}
_FORMATS = {
    **dict.fromkeys(["csv", "tsv", "tab", "txt", "dat", "data", "xyz", "pts"], "csv"),
    **dict.fromkeys(["json", "jsonl", "ndjson"], "json"),
    **dict.fromkeys(["parquet", "pq", "geoparquet"], "parquet"),
    **{name: name for name in ("orc", "avro", "npy", "plt", *OGR_FORMATS, *LAS_FORMATS)},
    **dict.fromkeys(["bin", "kitti"], "kitti"),
}


def requires_path(format_name: str | None) -> bool:
    """Return whether `format_name` is a file format, or is left to the path's extension."""
    return not format_name or format_name.lower() in _FORMATS


def get_extension(path: str) -> str:
    """Return the extension in lower case, without the dot or a compression suffix."""
    match = re.search(r"\.(\w+?)(\.gz|\.bz2)?$", path.rstrip("/").lower())
    return match[1] if match else ""


def get_compression(path: str) -> str | None:
    return _COMPRESSIONS.get(path.rpartition(".")[2].lower())


def get_format(path: str, format_name: str | None = None) -> str | None:
    if format_name:
        return _FORMATS.get(format_name.lower(), format_name)
    return _FORMATS.get(get_extension(path))


def get_default_delimiter(path: str, format_name: str | None = None) -> str:
    return "\t" if (format_name or get_extension(path)) in ("tsv", "tab") else ","
