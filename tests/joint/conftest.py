import pytest

from joint.local import Local


@pytest.fixture
def local(context):
    return Local(context)
