"""Which task a record is sent as."""

from collections.abc import Sequence

from modelyard.config.chat import is_conversation
from modelyard.core.errors import ConfigError, excerpt
from modelyard.core.signatures import HANDLER_SIGNATURE
from modelyard.offline.inputs import Record
from modelyard.replay.requests import RequestOptions, captured, option_of
from modelyard.replay.side import Side

WITH_TARGETS = ("rerank", "similarity", "score")
_OF_TEXT = ("embed", "classify", "tag", *WITH_TARGETS, "generate", "chat")


def shared_tasks(sides: Sequence[Side], options: RequestOptions) -> list[str]:
    """Those that records may be sent as, the default first. Raises `ConfigError` for none."""
    offers = "; ".join(f"{side.name} can {', '.join(side.tasks)}" for side in sides)
    # Any tensor model's output can be taken as an embedding.
    if options.task == "embed" and all({"embed", "predict"} & {*side.tasks} for side in sides):
        return ["embed"]
    first = next((side for side in sides if side.has_one_route), sides[0])
    wanted = [options.task] if options.task else first.tasks
    tasks = [task for task in wanted if all(task in side.tasks for side in sides)]
    if not tasks:
        asked = f"--task {excerpt(options.task)} does not suit" if options.task else "No task suits"
        raise ConfigError(f"{asked} both: {offers}.")
    if options.signature or len(options.inputs_key) > 1:
        tasks = [task for task in tasks if task not in _OF_TEXT]
    if not tasks:
        raise ConfigError(f"--signature and several --inputs-key are for tensors; {offers}.")
    return tasks


def choose_task(tasks: Sequence[str], record: Record, options: RequestOptions) -> str:
    """Of `shared_tasks`."""
    value = record.fields.get(options.inputs_key[0])
    is_handlers = option_of(record, options, "signature") == HANDLER_SIGNATURE
    wanted = ["invoke" if is_handlers and captured(record, "task") else captured(record, "task")]
    if tasks[0] in _OF_TEXT and not isinstance(value, str | bytes | None):
        wanted.append("chat" if is_conversation(value) else "predict")
    return next((task for task in wanted if task in tasks), tasks[0])
