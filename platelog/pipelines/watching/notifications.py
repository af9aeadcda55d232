"""Parses Cloud Storage notifications into paths in the study."""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress

from platelog.errors import PlatelogError
from platelog.store.log import LogStore
from platelog.study.directory import Study

_MALFORMED_MESSAGES_PATH = "_malformed"
_MAX_OBJECT_NAME_BYTES = 1024


def check_subscription(subscription: str, study: Study) -> None:
    if not re.fullmatch(r"projects/[^/]+/subscriptions/[^/]+", subscription):
        raise PlatelogError(f"A subscription is named projects/PROJECT/subscriptions/NAME, not {subscription!r}.")
    if "gs" not in study.directory.fs.protocol:
        raise PlatelogError(f"--subscription is for a study in a gs:// bucket, not {study.directory.name}.")


def parse_notification(study: Study, log: LogStore, data: bytes, attributes: Mapping[str, str]) -> str | None:
    """Return the object's path in `study`, or None if it is outside. A malformed message is stored in `log`."""
    if object_path := _parse_object_path(data, attributes):
        prefix = f"{study.directory.root}/"
        return object_path.removeprefix(prefix) if object_path.startswith(prefix) else None
    record = json.dumps({"attributes": dict(attributes), "data": data.decode(errors="backslashreplace")}).encode()
    log.directory.write_bytes(f"{_MALFORMED_MESSAGES_PATH}/{hashlib.sha256(record).hexdigest()[:16]}.json", record)
    return None


def _parse_object_path(data: bytes, attributes: Mapping[str, str]) -> str | None:
    """Return `bucket/name`, or None if the message is malformed. The object's state is read from the bucket."""
    bucket = attributes.get("bucketId")
    name = attributes.get("objectId")
    with suppress(ValueError, TypeError, AttributeError, KeyError, RecursionError):
        if not (bucket and name):
            payload = json.loads(data)
            bucket = payload["bucket"]
            name = payload["name"]
        if bucket and name and _is_valid_object_name(name):
            return "/".join((bucket, name.rstrip("/")))
    return None


def _is_valid_object_name(name: str) -> bool:
    return len(name.encode()) <= _MAX_OBJECT_NAME_BYTES and {".", ".."}.isdisjoint(name.split("/"))
