from recordkit._schema.types.numbers import (
    LOST_SPREAD,
    is_too_coarse,
    lost_spreads,
    spread_is_lost,
)

__all__ = ["LOST_SPREAD", "is_too_coarse", "lost_spreads", "spread_is_lost"]
