"""What a mixture declares of its attributes and data, for `align`, summaries and errors."""

from typing import ClassVar

from fastem.estimators.mixture.state import MixtureState


class Layout(MixtureState):
    """``_PARAMETERS`` and ``_DERIVED`` have a row for each component, unless they are shared."""

    _DERIVED: ClassVar[tuple[str, ...]] = ("collapsed_",)
    _ROW_ARGUMENTS: ClassVar[tuple[str, ...]] = ()  # beside X, y and sample_weight

    def _shared_names(self) -> tuple[str, ...]:
        """Those of which one value serves all components, without their trailing underscores."""
        return ()
