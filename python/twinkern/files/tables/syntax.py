"""What counts as a number, a missing value and a comment."""

import re
from functools import lru_cache

BLANK = " "
"""As a delimiter, any run of blanks and tabs."""
GROUP_MARKS = " \u00a0\u202f'\u2019"
"""Between thousands, beside the point or comma that is not the decimal mark."""
# With a spreadsheet's "not available" in its several languages.
MISSING = (
    *("", "NA", "na", "N/A", "n/a", "<NA>", "NULL", "null", "None", "none"),
    *("#N/A", "#NV", "#N/D", "#N/B", "#I/T", "#SAKNAS!", "#PUUTTUU!", "#YOK", "#\u041d/\u0414"),
)
NUMBER = re.compile(
    r"[-+\u2212]?((\d+[.,]?\d*|[.,]\d+)([ed][-+\u2212]?\d+)?|\d*\.\d+[-+]\d{3}|nan|inf|infinity"
    rf"|[1-9]\d{{0,2}}([{GROUP_MARKS}.,]\d{{3}})+([.,]\d+)?)",
    re.IGNORECASE | re.ASCII,
)
_NUMBER_LIKE = re.compile(r"\W{0,3}\d[\d\s.,']*[^\d\s]{0,4}")
_DATE = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}.*|\d{4}-\d\d|\d+:\d\d.*")
_SPREADSHEET_ERROR = (
    rf"(?:{'|'.join(re.escape(word) for word in MISSING if word.startswith('#'))}"
    r"|#[^\sa-z,;]+[!?]) *(?:[,;|\s]|$)"
    r"|#[^\sa-z1-9,;|]+[,;|\t] *[-+.]?\d"
)
COMMENT = re.compile(rf"^ *(?!{_SPREADSHEET_ERROR})[#%].*", re.MULTILINE)


@lru_cache(1 << 14)
def is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell)) and not cell.endswith(",")


@lru_cache(1 << 14)
def is_word(cell: str) -> bool:
    return cell not in MISSING and not NUMBER.fullmatch(cell.removesuffix(","))


def is_date(cell: str) -> bool:
    return bool(_DATE.fullmatch(cell))


@lru_cache(1 << 14)
def resembles_number(cell: str) -> bool:
    """Also true of 5%, (12) and 3 mV, which are refused rather than set aside as text."""
    return is_number(cell) or (bool(_NUMBER_LIKE.fullmatch(cell)) and not is_date(cell))


def value_of(cell: str) -> float:
    """Roughly, and NaN for text."""
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return float("nan")


def uncommented(text: str, delimiter: str) -> str:
    """With each line where it was."""
    if "#" not in text and "%" not in text:
        return text
    cut = r"\s" if delimiter == BLANK else re.escape(delimiter)
    quoted = rf'(?<![^{cut}\n]) *"[^"]*(?:""[^"]*)*"'
    if delimiter == BLANK:
        ending = rf"(?<=[\s\d])(?!{_SPREADSHEET_ERROR})#.*"
    else:
        ending = rf"(?<![^{cut}\n])(?P<number> *(?:(?!{cut})[-+\d.,eE])*\d\.?) *#.*"
    pattern = re.compile(f"(?P<quoted>{quoted})|{COMMENT.pattern}|{ending}", re.MULTILINE)
    return pattern.sub(r"\g<quoted>" + r"\g<number>" * (delimiter != BLANK), text)
