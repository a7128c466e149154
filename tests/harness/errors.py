"""For tests that expect one errno."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def fails_with(*numbers: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in numbers:
            raise
    else:
        raise AssertionError(f"it did not fail with errno {numbers}")
