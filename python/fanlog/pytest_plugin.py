"""The fixture `fanlog_sandbox`, which pytest finds by itself once the wheel is installed."""

from collections.abc import Iterator

import pytest

from .testing import Sandbox


@pytest.fixture
def fanlog_sandbox(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Sandbox]:
    """A simulated stream of one shard, and a running fanlog that reads it."""
    with Sandbox(tmp_path_factory.mktemp("fanlog")) as sandbox:
        yield sandbox
