from recordkit._base.progress import reading

__all__ = ["reading"]
