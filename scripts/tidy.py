"""Runs clang-tidy on those sources that have not passed it in their present form.

A pass is remembered under a hash of all that decides it: the tool, its settings, the compile
command, and the content of the source and of everything that it includes. The checkout's own path
is left out of the hash, so that all clones share one cache.
"""

import argparse
import concurrent.futures
import functools
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TIDY = ["clang-tidy-22", "--quiet", "-p", "build"]
KEEP_SECONDS = 30 * 24 * 3600

# One of compile_commands.json.
Entry = dict[str, str]


def compile_commands() -> dict[Path, Entry]:
    """Maps each source to the first command that compiles it."""
    entries = json.loads((ROOT / "build/compile_commands.json").read_text())
    return {Path(entry["file"]).resolve(): entry for entry in reversed(entries)}


def sources_for(files: list[str]) -> list[Path]:
    """A header is checked through the sources that include it; here, the one of its own name."""
    sources = {(ROOT / file).with_suffix(".cpp") for file in files}
    return sorted(source for source in sources if source.exists())


def scan_includes(entries: list[Entry], jobs: int) -> dict[Path, list[str]]:
    """Maps each source to the files that it reads. One that does not preprocess is left out."""
    with tempfile.NamedTemporaryFile("w", suffix=".json") as database:
        json.dump(entries, database)
        database.flush()
        scan = subprocess.run(
            ["clang-scan-deps-19", "-format=experimental-full", "-j", str(jobs),
             f"-compilation-database={database.name}"],
            capture_output=True, text=True)
    if not scan.stdout:
        print(scan.stderr, end="", file=sys.stderr)
        return {}
    units = json.loads(scan.stdout)["translation-units"]
    return {Path(command["input-file"]).resolve(): command["file-deps"]
            for unit in units for command in unit["commands"]}


@functools.cache
def content_hash(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


@functools.cache
def tool_version() -> str:
    output = subprocess.check_output([TIDY[0], "--version"], text=True)
    return output.strip().splitlines()[0]


def cache_key(source: Path, entry: Entry, includes: list[str]) -> str:
    settings = [folder / ".clang-tidy" for folder in source.parents if folder.is_relative_to(ROOT)]
    files = [str(path) for path in settings if path.exists()] + includes
    checkout = os.path.dirname(entry["directory"])
    lines = [tool_version(), *TIDY, entry["command"]]
    lines += [f"{path} {content_hash(path)}" for path in files]
    text = "\n".join(lines).replace(f"-I{checkout} ", "-I. ")
    for prefix in (checkout, ROOT):
        text = text.replace(f"{prefix}/", "")
    return hashlib.sha256(text.encode()).hexdigest()


def check(source: Path, stamp: Path | None) -> bool:
    started = time.time()
    result = subprocess.run([*TIDY, source], cwd=ROOT, capture_output=True, text=True)
    passed = result.returncode == 0
    report = f"clang-tidy: {source.relative_to(ROOT)} ({time.time() - started:.0f}s)\n"
    print(report if passed else report + result.stdout + result.stderr, end="", flush=True)
    if passed and stamp:
        stamp.touch()
    return passed


def forget_old_passes(cache: Path) -> None:
    for stamp in cache.iterdir():
        if stamp.stat().st_mtime < time.time() - KEEP_SECONDS:
            stamp.unlink(missing_ok=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, required=True)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("files", nargs="+")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)

    commands = compile_commands()
    # What the build leaves out, such as the projects that example jobs compile, has no flags.
    sources = [source for source in sources_for(options.files) if source in commands]
    includes = scan_includes([commands[source] for source in sources], options.jobs)
    pending = {}
    for source in sources:
        stamp = None
        if source in includes:
            stamp = options.cache / cache_key(source, commands[source], includes[source])
        if stamp and stamp.exists():
            stamp.touch()
        else:
            pending[source] = stamp

    print(f"clang-tidy: {len(pending)} to check, {len(sources) - len(pending)} cached", flush=True)
    with concurrent.futures.ThreadPoolExecutor(options.jobs) as pool:
        results = list(pool.map(check, pending.keys(), pending.values()))
    forget_old_passes(options.cache)
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
