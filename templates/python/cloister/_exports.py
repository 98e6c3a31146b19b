"""What the node calls."""

import random
import sys

from wit_world import exports
from wit_world.imports.wasi_http_types import IncomingRequest, ResponseOutparam

import app

from ._http import Response, receive, send


class IncomingHandler(exports.IncomingHandler):
    def handle(self, request: IncomingRequest, response_out: ResponseOutparam) -> None:
        try:
            answer = app.handle(receive(request))
        finally:
            sys.stdout.flush()
        send(answer if isinstance(answer, Response) else Response(answer), response_out)


class WitWorld:
    def start_up(self) -> None:
        try:
            if "start_up" in vars(app):
                vars(app)["start_up"]()
        finally:
            sys.stdout.flush()

    def resume(self) -> None:
        random.seed()
        if "resume" in vars(app):
            vars(app)["resume"]()
