"""Remove credentials from settings and messages.

A credential can be under any option key or URL parameter, so a value is hidden unless its key is
on an allowlist.
"""

import re
from dataclasses import fields
from typing import Any
from urllib.parse import unquote

from dbscan_spark.job.settings import Settings
from dbscan_spark.job.values import Amount

_REDACTED = "***"
_PUBLIC_KEY = re.compile(
    r"compression|header|sep|delimiter|quote|escape|encoding|mode|multiline|driver|basepath"
    r"|mergeschema|maxrecordsperfile|(date|timestamp)format|(version|timestamp)asof"
    r"|(num|shuffle\.|spark\.sql\.shuffle\.)partitions|partitioncolumn|(lower|upper)bound|fetchsize"
    r"|spark\.(driver|executor)\.(memory|memoryoverhead|cores|instances)|spark\..*\.enabled"
    r"|spark\.(master|log\.level)",
    re.IGNORECASE,
)
# In abfs and wasb URLs, a name before the @ with no colon is the container.
_URL_USER = re.compile(
    r"(?<=://)(?:[^\s/:@]*:(\S*)|(?<!abfs://)(?<!abfss://)(?<!wasbs://)([^\s/@]+))@"
)
_URL_PARAMETERS = re.compile(r"(://[^\s?;]*[?;])([^\s=]*=[^\s'\"]*)")
# A shorter secret, such as "1", is replaced only as a whole word, to keep messages readable.
_MIN_SUBSTRING_LENGTH = 8


def redact_url(text: str) -> str:
    """Hide the user information and the parameters of every URL in `text`."""
    return _URL_PARAMETERS.sub(rf"\1{_REDACTED}", _URL_USER.sub(f"{_REDACTED}@", text))


def redact_settings(settings: Settings) -> dict[str, Any]:
    """Return the settings that have a value, as JSON values without credentials."""
    redacted: dict[str, Any] = {}
    for field in fields(settings):
        match value := getattr(settings, field.name):
            case dict() if value:
                redacted[field.name] = {
                    key: redact_url(item) if _PUBLIC_KEY.fullmatch(key) else _REDACTED
                    for key, item in value.items()
                }
            case Amount():
                redacted[field.name] = value.value
            case None | () | dict():
                continue
            case tuple() | int() | float():
                redacted[field.name] = value
            case _:
                redacted[field.name] = redact_url(str(value))
    return redacted


def list_secrets(settings: Settings) -> list[str]:
    """Return the strings in `settings` that may be credentials, longest first."""
    secrets: list[str] = []
    for value in vars(settings).values():
        for key, text in value.items() if isinstance(value, dict) else [(None, str(value))]:
            if key and not _PUBLIC_KEY.fullmatch(key):
                secrets += text.splitlines()  # Spark's log is redacted line by line
            secrets += [password or token for password, token in _URL_USER.findall(text)]
            for _, parameters in _URL_PARAMETERS.findall(text):
                secrets += re.findall(r"=([^&;]+)", parameters)
    variants = {variant.strip() for secret in secrets for variant in (secret, unquote(secret))}
    return sorted(variants - {"", "true", "false"}, key=len, reverse=True)


def redact_message(message: str, secrets: list[str]) -> str:
    """Hide `secrets` and URL credentials, which Spark and its connectors quote in errors."""
    for secret in secrets:
        pattern = re.escape(secret)
        if len(secret) < _MIN_SUBSTRING_LENGTH:
            pattern = rf"(?<!\w){pattern}(?!\w)"
        message = re.sub(pattern, _REDACTED, message)
    return redact_url(message)
