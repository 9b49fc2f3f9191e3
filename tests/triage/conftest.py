from contextlib import ExitStack
from functools import partial

import pytest

from tests.support.desks import Served


@pytest.fixture
def serve(tmp_path):
    with ExitStack() as stack:
        yield partial(Served, stack, tmp_path)
