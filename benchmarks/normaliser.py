"""The CPU time that text normalisation adds to a clause, and how it grows with the text."""

import csv
import statistics
import time
from pathlib import Path

from omni_ray.text.spoken import spoken_words, warm_up

TABLE = Path(__file__).parents[1] / "tests/text/read_aloud.tsv"
AWKWARD = ("7", "1,", "1 ", "1-", "1.", "$", "\\frac{", "[1", "a@", "A-", "I ", "<a ")


def milliseconds(text: str, locale: str) -> float:
    start = time.process_time()
    spoken_words(text, locale=locale)
    return (time.process_time() - start) * 1000


def main() -> None:
    with TABLE.open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    for locale in {row["locale"] for row in rows}:
        warm_up(locale)
    times = [milliseconds(row["written"], row["locale"]) for row in rows]
    median, worst = statistics.median(times), max(times)
    print(f"{len(rows)} sentences, each read once: median {median:.2f} ms, worst {worst:.2f} ms")
    for unit in AWKWARD:
        short, long = (milliseconds(unit * (size // len(unit)), "en") for size in (2000, 20000))
        print(f"{unit!r} repeated: {short:.0f} ms for 2,000 characters, {long:.0f} ms for 20,000")


if __name__ == "__main__":
    main()
