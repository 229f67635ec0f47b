from recordkit._schema.types.strptime import PACKED_FORMATS, TIMES, formats_fitting

__all__ = ["PACKED_FORMATS", "TIMES", "formats_fitting"]
