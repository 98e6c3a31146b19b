"""Import at the top: the build takes only what has been imported by the end of this file."""

import cloister


def handle(request: cloister.Request) -> cloister.Response | str | bytes:
    """Answers one request, in a sandbox that no other request has used."""
    # What a function prints goes to its log, which only the app's owner can read.
    print(request.method, request.path)

    # visits = cloister.Bucket().increment("visits")
    # key = cloister.secret("api_key")
    # answer = cloister.fetch("https://api.example.com/", headers={"authorization": key}).json()
    return f"Hello, {request.text().strip() or 'world'}!\n"


# If you define start_up(), the node runs it once, with the function's files, and each call begins after it.
