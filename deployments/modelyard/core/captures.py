"""The names in a folder of captured requests. Users keep these files, so the names stay."""

FORMAT_VERSION = 1
"""Each record's `capture`. It rises only if a field goes or changes its meaning."""
FILE_PATTERN = f"capture-{'[0-9]' * 8}.jsonl"


def file_name(number: int) -> str:
    return f"capture-{number:08d}.jsonl"


def file_number(name: str) -> int:
    return int(name.removeprefix("capture-").removesuffix(".jsonl"))
