from recordkit._base import lazy

__all__ = ["lazy"]
