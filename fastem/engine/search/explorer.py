"""What the search asks of a model, beyond its steps."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol, Self

from fastem.engine.model import Model, Point
from fastem.sources import ArraySource, Random, Source

Start = Callable[[], Any]  # makes starting parameters, or raises FitError


class Evident(NamedTuple):
    """A start that rests on more than the model's own likelihood, so that no search is needed."""

    start: Start
    is_final: bool  # or else it stands only if EM finds next to nothing to add to it
    fixed_point: Callable[[], Point | None]  # the start, if it is cheaply shown to be the end too


class SearchedModel(Model, Protocol):
    @property
    def precise(self) -> Model:
        """The same model in float64."""

    def tempered(self, params: Any, statistics: Any, source: Source, n_rows: float) -> Any:
        """The parameters, widened to what ``n_rows`` rows can vouch for, or None if they can."""


class Moves(Protocol):
    """Rearrangements of one fit."""

    @property
    def has_weak_part(self) -> bool:
        """Whether some part has few rows, or is hardly missed when it is left out."""

    @property
    def are_vetted(self) -> bool:
        """Whether only clear gains are offered. Those that succeed then cost none of the budget."""

    def promising(self) -> Iterable[Start]:
        """Those that the rows speak for, best first."""

    def repairs(self) -> Iterable[Start]:
        """Those that put a degenerate or idle part to better use, best first."""

    def at_random(self) -> Iterator[Start]:
        """Without end."""

    def exchanges(self) -> Iterable[tuple[Start, Callable[[Any], bool]]]:
        """Those that give a part of one row to a real cluster, with a test that it was kept."""


class Explorer(Protocol):
    """Knows where a model might start. A ``sample`` is in memory."""

    @property
    def model(self) -> SearchedModel:
        """The model that is fitted while searching."""

    @property
    def sample_rows(self) -> int:
        """The rows that are enough to tell a good optimum from a poor one."""

    @property
    def n_parameters(self) -> int: ...

    def row_work(self, params: Any) -> float:
        """The multiply-adds of a pass, for each row."""

    def draw(self, source: Source, size: int, rng: Random) -> ArraySource: ...

    def distinct(self, source: Source, sample: ArraySource) -> Source:
        """Each row once, weighted by its repeats, if those are many. Or else the source."""

    def coarse(self, params: Any, source: Source) -> Source | None:
        """Far fewer rows whose likelihood has nearly the same shape around these parameters."""

    def in_float32(self, sample: ArraySource) -> Self:
        """The explorer of a model that sweeps in float32 wherever that is accurate."""

    def focus(self, params: Any, source: Source, sample: ArraySource, rng: Random) -> ArraySource:
        """A weighted sample in which the rows that these parameters fit badly are plentiful."""

    def evident(self, sample: ArraySource, rng: Random) -> Evident | None: ...

    def starts(self, sample: ArraySource, rng: Random, racing: bool) -> Iterator[Start]: ...

    def moves(self, params: Any, sample: ArraySource, rng: Random) -> Moves: ...

    def has_spikes(self, params: Any) -> bool:
        """Whether some part is narrower than the steps in which the data were recorded."""

    def without_spikes(self) -> Self:
        """The explorer of a model that cannot have any."""

    def agree(self, first: Any, second: Any, sample: ArraySource) -> bool:
        """Whether two fits part the rows in all but the same way."""
