"""The least that a function can do, after sleeping if the query asks for that."""

import time

import cloister


def handle(request: cloister.Request) -> str:
    if "sleep" in request.query:
        time.sleep(float(request.query["sleep"]))
    return "Hello, world!\n"
