from recordkit._schema.types.text import find_missing

__all__ = ["find_missing"]
