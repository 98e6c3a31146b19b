"""Uses all of the helper. The functions in the other languages give the same answers."""

import os
import random
import secrets
import uuid

import cloister

calls = 0


def handle(request: cloister.Request) -> cloister.Response | str | bytes:
    global calls
    calls += 1
    match request.path:
        case "/state":
            bucket = cloister.Bucket()
            before = bucket.get("note") or b"none"
            bucket.set("note", request.body) if request.body else bucket.delete("note")
            return f"{bucket.increment('visits')} {before.decode()}"
        case "/secret":
            return cloister.secret("key")
        case "/fetch":
            answer = cloister.fetch(request.text(), "POST", {"x-note": "sent"}, "ping")
            return cloister.Response(answer.body, answer.status + 1, {"x-note": request.headers["x-note"]})
        case "/random":
            return f"{random.random()} {secrets.token_hex()} {os.urandom(16).hex()} {uuid.uuid4()}"
        case "/calls":
            return str(calls)
        case _:
            return request.body
