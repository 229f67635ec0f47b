"""What we assume of Beam beyond its documents. An upgrade that ends one must fail here."""

from support import python

from recordkit.beam._runners import _beams_parser

WITHOUT_THE_GCP_EXTRA = """
import logging, sys
sys.modules["apitools"] = None
import recordkit.beam
print(logging.getLogger().filters)
"""


def test_beam_hands_out_a_parser_of_all_its_flags():
    known, unknown = _beams_parser().parse_known_args(["--machine_type=m", "--other"])
    assert (known.machine_type, unknown) == ("m", ["--other"])


def test_importing_beam_says_nothing_and_leaves_no_filter_on_the_root_logger():
    done = python("-c", WITHOUT_THE_GCP_EXTRA)
    assert (done.stdout, done.stderr) == ("[]\n", "")
