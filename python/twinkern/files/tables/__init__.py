"""Tables of numbers in text, as spreadsheets, instruments and people save them.

`sniffing` detects the layout from the first lines. Arrow then splits and converts the table a block at a
time, and whatever does not fit the layout is refused with its line number. Where a line or a column could be
read in two ways, the reader asks for an option and does not guess.
"""

from .columns import choose_columns
from .reading import Table, obstacle, read
from .writing import write

__all__ = ["Table", "choose_columns", "obstacle", "read", "write"]
