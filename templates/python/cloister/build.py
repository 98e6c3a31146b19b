"""Builds app.py into .build/app.wasm. The first build installs componentize-py in the user's cache."""

import ast
import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

VERSION = "0.25.1"
TOOLS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "cloister", f"componentize-py-{VERSION}")
PACKAGES = Path(".build/packages")


def run(advice: str, *command: str | Path) -> None:
    if subprocess.run(command, check=False).returncode != 0:
        sys.exit(f"help: {advice}")


def pip(*arguments: str | Path) -> None:
    quiet = ["--quiet", "--disable-pip-version-check"]
    run("pip has to reach its index, and find each package", TOOLS / "bin/pip", "install", *quiet, *arguments)


def install_tools() -> None:
    TOOLS.mkdir(parents=True, exist_ok=True)
    with open(TOOLS / "lock", "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (TOOLS / "bin/componentize-py").exists():
            print(f"Installing componentize-py {VERSION} in {TOOLS}", flush=True)
            run("install Python's venv module, which is python3-venv on Debian", sys.executable, "-m", "venv", TOOLS)
            pip(f"componentize-py=={VERSION}")


def install_libraries() -> None:
    wanted, installed = Path("requirements.txt").read_bytes(), PACKAGES / "requirements.txt"
    if not installed.exists() or installed.read_bytes() != wanted:
        shutil.rmtree(PACKAGES, ignore_errors=True)
        PACKAGES.mkdir(parents=True)
        if any(line.partition("#")[0].strip() for line in wanted.decode("utf-8-sig").splitlines()):
            pip("--target", PACKAGES, "--requirement", "requirements.txt")
        installed.write_bytes(wanted)


def world() -> str:
    functions = ast.parse(Path("app.py").read_bytes(), "app.py").body
    has_start_up = any(isinstance(it, ast.FunctionDef) and it.name in ("start_up", "resume") for it in functions)
    return "app-with-start-up" if has_start_up else "app"


if __name__ == "__main__":
    install_tools()
    install_libraries()
    tool: list[str | Path] = [TOOLS / "bin/componentize-py", "--quiet", "-d", "wit", "-w", world(), "componentize"]
    advice = "only libraries in pure Python work, and requirements.txt has to list them"
    run(advice, *tool, "-p", ".", "-p", PACKAGES, "cloister._exports", "-o", ".build/app.wasm")
