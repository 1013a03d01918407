"""Runs clang-tidy once on each C and C++ file of a build, the largest first."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    # A file that is built in several ways would be checked once for each.
    commands = {
        Path(command["directory"], command["file"]).resolve(): command
        for command in json.loads((build / "compile_commands.json").read_text())
    }
    database = build / "tidy"
    database.mkdir(exist_ok=True)
    (database / "compile_commands.json").write_text(json.dumps(list(commands.values())))

    def is_clean(file: Path) -> bool:
        result = subprocess.run(
            ["clang-tidy-14", "--quiet", "-p", str(database), str(file)],
            capture_output=True,
            text=True,
            check=False,
        )
        if result.returncode != 0:
            print(result.stdout or result.stderr, flush=True)
        return result.returncode == 0

    files = sorted(
        (file for file in commands if not file.is_relative_to(build)),
        key=lambda file: -file.stat().st_size,
    )
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        clean = sum(pool.map(is_clean, files))
    print(f"clang-tidy: {clean} of {len(files)} files are clean")
    return 0 if clean == len(files) else 1


if __name__ == "__main__":
    sys.exit(main())
