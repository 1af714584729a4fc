"""The package's errors and warnings."""


class ImageError(ValueError):
    """An invalid image. `source` is its name, `reason` the cause and `index` its input index."""

    def __init__(self, source: str, reason: str, index: int = 0) -> None:
        super().__init__(source, reason, index)
        self.source, self.reason, self.index = source, reason, index

    def __str__(self) -> str:
        return f"{self.source}: {self.reason}"


class SettingError(ValueError):
    """An invalid parameter value. The message is "{parameter} {problem}"."""

    def __init__(self, parameter: str, problem: str) -> None:
        super().__init__(parameter, problem)
        self.parameter, self.problem = parameter, problem

    def __str__(self) -> str:
        return f"{self.parameter} {self.problem}"


class ClusterError(RuntimeError):
    """A Dask cluster failed for a reason unrelated to the images."""


class DataWarning(UserWarning):
    """A non-fatal problem in the input data."""
