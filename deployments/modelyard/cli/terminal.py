"""Text that is safe to print."""


def printable(text: str) -> str:
    """Names and errors may come from a model's files, which must not steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
