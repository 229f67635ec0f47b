"""The stages of a conversion, which need no Beam. `plan.py` lists them in order."""
