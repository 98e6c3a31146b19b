"""Buckets, settings and secrets."""

from collections.abc import Iterator
from contextlib import contextmanager

from componentize_py_types import Err
from wit_world.imports import atomics
from wit_world.imports import wasi_config_store as config
from wit_world.imports import wasi_keyvalue_store as store


@contextmanager
def as_os_error(what: str) -> Iterator[None]:
    """Turns a refusal of the node's into an OSError."""
    try:
        yield
    except Err as error:
        raise OSError(f"{what}: {error.value}") from None


class Bucket:
    """One of the buckets that the manifest lists in `buckets`."""

    def __init__(self, name: str = "default") -> None:
        self._what = f"bucket {name!r}"
        with as_os_error(self._what):
            self._bucket = store.open(name)

    def get(self, key: str) -> bytes | None:
        with as_os_error(self._what):
            return self._bucket.get(key)

    def set(self, key: str, value: str | bytes) -> None:
        with as_os_error(self._what):
            self._bucket.set(key, value.encode() if isinstance(value, str) else value)

    def delete(self, key: str) -> None:
        with as_os_error(self._what):
            self._bucket.delete(key)

    def increment(self, key: str, by: int = 1) -> int:
        """Adds to a counter, which starts at 0, and gives the sum."""
        with as_os_error(self._what):
            return atomics.increment(self._bucket, key, by)


def setting(name: str) -> str | None:
    """A value from the manifest's `config`."""
    return config.get(name)


def secret(name: str) -> str:
    """A secret that the manifest lists in `secrets`, and `cloister secret set` has set."""
    value = config.get(name)
    if value is None:
        raise KeyError(f"the secret {name!r} is not set, or not listed in `secrets`")
    return value
