"""As heavy as a function with large libraries, and with a generator of its own."""

import os
import random

BALLAST = os.urandom(22 << 20)
OWN = random.Random()


def resume():
    OWN.seed()


def handle(request):
    return f"{len(BALLAST)} {OWN.random()}"
