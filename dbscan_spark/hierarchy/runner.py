"""How the steps of the hierarchy run: each is a function of one tile's messages."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol

from dbscan_spark.kernel.tasks import run_tasks
from dbscan_spark.tiling.messages import Message, MessageBody, MessageReader

type Step = Callable[[int, MessageReader], Iterator[Message]]
type MessageTypes = Sequence[type[MessageBody]]


class TaskResources(NamedTuple):
    """What one call of a step may use."""

    thread_count: int
    # Consumes batches, and gives an iterable that yields them any number of times.
    store_batches: Callable[[Iterable[Any]], AbstractContextManager[Iterable[Any]]]


class StepRunner(Protocol):
    """Keeps messages from step to step, by type."""

    @property
    def resources(self) -> TaskResources: ...

    def run_step(self, step: Step, inputs: MessageTypes, outputs: MessageTypes) -> list[Message]:
        """Call `step` for each tile that has messages of the `inputs` types; return the summaries.

        The other messages have the `outputs` types, and replace all earlier ones of those types.
        """


class LocalRunner:
    """Runs steps in this process. Threads share the work of a single tile, or else the tiles."""

    def __init__(self, tile_count: int, thread_count: int) -> None:
        step_thread_count = thread_count if tile_count == 1 else 1
        self.resources = TaskResources(step_thread_count, lambda items: nullcontext(list(items)))
        self._worker_count = thread_count // step_thread_count
        self._messages: dict[type[MessageBody], list[Message]] = defaultdict(list)

    def run_step(self, step: Step, inputs: MessageTypes, outputs: MessageTypes) -> list[Message]:
        incoming: dict[int, list[Message]] = defaultdict(list)
        for body_type in sorted(inputs, key=lambda body_type: body_type.type_id):
            for message in self._messages[body_type]:
                incoming[message.tile].append(message)
        for body_type in outputs:
            self._messages[body_type] = []
        return self.run_tiles(lambda tile: step(tile, MessageReader(incoming[tile])), incoming)

    def run_tiles(
        self, function: Callable[[int], Iterable[Message]], tiles: Iterable[int]
    ) -> list[Message]:
        """Keep the messages that `function` yields for each tile, and return the summaries."""
        results = run_tasks(
            "tiles", lambda tile: list(function(tile)), [*tiles], self._worker_count
        )
        summaries: list[Message] = []
        for message in (message for result in results for message in result if len(message.body)):
            body = message.body
            (summaries if body.is_summary else self._messages[type(body)]).append(message)
        return summaries

    def get_messages(self, body_type: type[MessageBody]) -> list[Message]:
        return self._messages[body_type]
