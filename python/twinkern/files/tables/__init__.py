"""Tables of numbers in text, as spreadsheets, instruments and people save them.

`settling` finds from the first lines how a table is written, Arrow splits it into cells and converts them a
block at a time, and whatever then does not fit is refused with its line. A line that could be data is never
dropped, and a column never changes its meaning, on a guess.
"""

from .columns import choose_columns
from .reading import Table, obstacle, read
from .writing import write

__all__ = ["Table", "choose_columns", "obstacle", "read", "write"]
