"""The wait in a new process."""

from tempfile import TemporaryDirectory

from . import new_process
from .units import unit

FIT_IRIS = new_process.fit_iris("fastem")


class Startup:
    def setup(self) -> None:
        self.cache = TemporaryDirectory()

    def teardown(self) -> None:
        self.cache.cleanup()

    @unit("seconds")
    def track_import(self) -> float:
        return new_process.seconds("import fastem", self.cache.name)

    @unit("seconds")
    def track_fit_with_cold_cache(self) -> float:
        return new_process.seconds(FIT_IRIS, self.cache.name)

    @unit("seconds")
    def track_fit_with_warm_cache(self) -> float:
        new_process.seconds(FIT_IRIS, self.cache.name)
        return new_process.seconds(FIT_IRIS, self.cache.name)
