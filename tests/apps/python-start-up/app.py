"""Reads a file and draws a number at start-up."""

import random
from pathlib import Path

import cloister

loaded = {}


def start_up() -> None:
    print("loading")
    loaded.update(words=Path("/data/words").read_text(), drawn=random.random())


def handle(request: cloister.Request) -> str:
    print("called")
    return f"{loaded.pop('words')} {Path('/data/words').read_text()} {loaded['drawn']} {random.random()}"
