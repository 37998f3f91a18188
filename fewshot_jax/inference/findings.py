"""What a check found, as text for people and as JSON for programs. `names` has one for each example."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TextIO

from fewshot_jax.console import printable
from fewshot_jax.inference.output import percent

if TYPE_CHECKING:
    from fewshot_jax.inference.checking import Check

_MOST_LINES = 20


def as_json(check: "Check", names: Sequence[str]) -> dict[str, Any]:
    """The object that `check --json` prints."""
    return check.estimate._asdict() | {
        "suspects": [names[each.index] for each in check.suspects],
        "doubts": [
            {"path": names[each.index], "label": each.label, "resembles": each.resembles, "doubt": each.doubt}
            for each in check.suspects
        ],
        "duplicates": [[names[each.first], names[each.second]] for each in check.duplicates],
        "classes": [each._asdict() for each in check.classes],
        "confusions": [each._asdict() for each in check.confusions],
        "growth": [each._asdict() for each in check.growth],
        "strangers": check.strangers,
    }


def write_text(stream: TextIO, check: "Check", names: Sequence[str]) -> None:
    """Each kind of finding under its heading, the worst first."""

    def write(heading: str, lines: list[str]) -> None:
        if len(lines) > _MOST_LINES:
            lines = [*lines[:_MOST_LINES], f"and {len(lines) - _MOST_LINES:,} more, which --json and --page show"]
        if lines:
            print(f"\n{heading}", *(f"  {printable(line)}" for line in lines), sep="\n", file=stream)

    print(check.estimate, file=stream)
    if check.strangers is not None:
        print(f"Of a new class like these, about {check.strangers:.0%} would pass as known.", file=stream)
    weakest_first = sorted(check.classes, key=lambda each: 1 if each.accuracy is None else each.accuracy)
    write(
        "Accuracy, examples and class",
        [f"{percent(each.accuracy):>6}  {each.examples:>5}  {each.label}" for each in weakest_first],
    )
    write("Confusions", [f"{each.count:>6}  {each.truth}, taken for {each.guess}" for each in check.confusions])
    write(
        "Accuracy by the number of examples in a class",
        [f"{percent(accuracy):>6}  with {count:g}" for count, accuracy in check.growth],
    )
    write(
        "Examples that look misfiled, with the chance that they are",
        [f"{percent(each.doubt):>6}  {names[each.index]} looks like {each.resembles}" for each in check.suspects],
    )
    write("Near copies", [f"{names[each.first]} and {names[each.second]}" for each in check.duplicates])
    if check.accuracy is not None and not check.suspects:
        print("\nNo example looks misfiled.", file=stream)
