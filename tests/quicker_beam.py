"""Spares Beam from working the same things out again for every transform.

Most of a tiny conversion's time goes into that, and the tests run thousands. Conversions
in a process of their own, as from the command line, run on Beam as it is.
"""

import pytest


def once_a_class(specs_of):
    """A DoFn's state and timers follow from its class. Ours have none."""
    known = {}

    def remembered(dofn):
        if type(dofn) not in known:
            known[type(dofn)] = specs_of(dofn)
        return known[type(dofn)]

    return remembered


@pytest.fixture(autouse=True, scope="session")
def quicker_beam():
    from apache_beam.transforms import userstate

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            userstate, "get_dofn_specs", once_a_class(userstate.get_dofn_specs)
        )
        yield
