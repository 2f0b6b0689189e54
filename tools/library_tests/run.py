"""Run a seeded sample of a library's own tests under `plax python`, and set it beside JAX.

    python tools/library_tests/run.py LIBRARY FOLDER --log LOGS [--sample 200] [--seed 0]

FOLDER holds the library's tests, from the release that is installed. `libraries.toml` says which
of them count. The sample is drawn from the tests that JAX collects. A test that does not pass on
plax is then run on JAX, and counts as a failure only if it passes there. LOGS keeps the outcomes,
so a run that was cut short goes on where it stopped.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tomllib
from pathlib import Path

HERE = Path(__file__).parent
LIBRARIES = tomllib.loads((HERE / "libraries.toml").read_text("utf-8"))
PYTHONS = {"jax": [sys.executable], "plax": [sys.executable, "-m", "plax", "python"]}


class Suite:
    def __init__(self, name: str, folder: Path, logs: Path, timeout: int) -> None:
        self._settings, self._folder, self._timeout = LIBRARIES[name], folder, timeout
        self._logs = logs.resolve() / name
        self._logs.mkdir(parents=True, exist_ok=True)

    def _pytest(self, system: str, words: list[str], **variables: str) -> None:
        path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
        environment = {
            **os.environ,
            **self._settings.get("environment", {}),
            "JAX_PLATFORMS": "cpu",
            "PYTHONPATH": path,
            **variables,
        }
        command = [*PYTHONS[system], "-m", "pytest", "-q", "-p", "record_outcomes", *words]
        command += ["--continue-on-collection-errors", f"--timeout={self._timeout}", "--tb=short"]
        command += self._settings.get("arguments", [])
        with (self._logs / f"{system}.log").open("a") as log:
            subprocess.run(command, cwd=self._folder, env=environment, stdout=log, stderr=log)

    def collected(self) -> list[str]:
        listing = self._logs / "collected.json"
        if not listing.exists():
            words = ["--collect-only", *self._settings["tests"]]
            self._pytest("jax", words, RECORD_COLLECTED=str(listing))
        return sorted(json.loads(listing.read_text("utf-8")))

    def outcomes(self, system: str, tests: list[str]) -> dict[str, str]:
        """The outcome of each of `tests`. After a crash, pytest starts again with the rest."""
        record, chosen = self._logs / f"{system}.jsonl", self._logs / "chosen.json"
        record.touch()

        def known() -> dict[str, str]:
            return dict(map(json.loads, record.read_text("utf-8").splitlines()))

        count = -1
        while (left := sorted(set(tests) - known().keys())) and len(known()) > count:
            count = len(known())
            chosen.write_text(json.dumps(left), "utf-8")
            files = sorted({test.partition("::")[0] for test in left})
            self._pytest(system, files, RECORD_CHOSEN=str(chosen), RECORD_OUTCOMES=str(record))
        found = known()
        return {test: found.get(test, "not collected") for test in tests}

    def forget_failures(self) -> None:
        record = self._logs / "plax.jsonl"
        rows = record.read_text("utf-8").splitlines() if record.exists() else []
        passed = {
            test for test, outcome in dict(map(json.loads, rows)).items() if outcome == "passed"
        }
        record.write_text("".join(f"{json.dumps([x, 'passed'])}\n" for x in passed), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("library", choices=LIBRARIES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--log", type=Path, required=True)
    parser.add_argument("--sample", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--timeout", type=int, default=300, help="seconds for one test")
    parser.add_argument("--retry", action="store_true", help="run plax's failures again")
    arguments = parser.parse_args()

    suite = Suite(arguments.library, arguments.folder, arguments.log, arguments.timeout)
    if arguments.retry:
        suite.forget_failures()
    tests = suite.collected()
    random.Random(arguments.seed).shuffle(tests)
    ours = suite.outcomes("plax", tests[: arguments.sample])
    others = [test for test, outcome in ours.items() if outcome != "passed"]
    failures = [
        test for test, outcome in suite.outcomes("jax", others).items() if outcome == "passed"
    ]
    for test in sorted(failures):
        print(f"{ours[test]}: {test}")
    passed = len(ours) - len(others)
    counted = passed + len(failures)
    print(
        f"{arguments.library}: {passed} of {counted} pass ({passed / (counted or 1):.1%}); "
        f"{len(ours)} of {len(tests)} sampled, of which {len(ours) - counted} pass on neither"
    )


if __name__ == "__main__":
    main()
