"""A function's requests, state, secrets and outgoing calls."""

from ._http import Request, Response, fetch
from ._state import Bucket, secret, setting

__all__ = ["Bucket", "Request", "Response", "fetch", "secret", "setting"]
