"""Small pieces of English that sentences in every layer are made from."""

from collections.abc import Iterable

_NUMBERS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")


def counted(count: float, thing: str, in_words: bool = False) -> str:
    """Returns a count with its noun, such as "1 pair", "2,000 pairs" or "two pairs"."""
    is_spelled_out = in_words and count < len(_NUMBERS)
    number = _NUMBERS[int(count)] if is_spelled_out else f"{count:,.0f}"
    noun = thing if count == 1 else f"{thing}s"
    return f"{number} {noun}"


def listed(items: Iterable[str], word: str = "and") -> str:
    """Returns `a, b and c`, with each item once."""
    *others, last = dict.fromkeys(items)
    return f"{', '.join(others)} {word} {last}" if others else last
