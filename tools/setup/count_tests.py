"""Counts the single tests of the last `meson test`, which itself counts whole programs."""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> tuple[str, str]:
    """Returns passed, failed or skipped, and for the last the reason."""
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed", ""
    skipped = case.find("skipped")
    if skipped is not None:
        return "skipped", (skipped.text or "no reason given").strip().splitlines()[-1]
    return "passed", ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path, help="the build's meson-logs folder")
    parser.add_argument("--lint-status", type=int, help="counts as one more test")
    arguments = parser.parse_args()

    outcomes = [("failed", "")]  # if the tests never ran
    if (arguments.logs / "testlog.junit.xml").exists():
        report = ElementTree.parse(arguments.logs / "testlog.junit.xml")
        outcomes = [outcome(case) for case in report.iter("testcase")]
        # A program that crashes reports none of its tests.
        programs = (arguments.logs / "testlog.json").read_text().splitlines()
        broken = sum(json.loads(line)["result"] not in ("OK", "SKIP") for line in programs)
        outcomes += [("failed", "")] * (broken - outcomes.count(("failed", "")))
    if arguments.lint_status is not None:
        outcomes.append(("passed" if arguments.lint_status == 0 else "failed", ""))

    for reason, count in Counter(reason for _, reason in outcomes if reason).items():
        print(f"skipped {count}: {reason}")
    totals = Counter(kind for kind, _ in outcomes)
    print(f"{totals['passed']} passed, {totals['failed']} failed, {totals['skipped']} skipped")
    return 1 if totals["failed"] or not totals["passed"] else 0


if __name__ == "__main__":
    sys.exit(main())
