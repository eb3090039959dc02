"""The spellings of numbers, missing values, units, comments and summary rows."""

import math
import re
from typing import Any

from neurochip.io.base.contract import DecimalMark

NUMBER_PATTERNS = {
    decimal: re.compile(
        rf"[-+\u2212]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{grouping}\s'\u2019]\d{{3}})+)(?:[{mark}]\d*)?"
        rf"|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    )
    for decimal, mark, grouping in (("point", ".", ","), ("comma", ",", "."))
}
# Spreadsheet errors (#NV, #DIV/0!, ####) and labels (#3) are cells, not comments.
COMMENT_PATTERN = r"(?:%|//|#(?!(?:##+|\d+|[^a-z\s\d#][^a-z\s,;]*)(?:[,;\t\r\n]|$| +-?\d))).*"
BLANK_PATTERN = r'(?:[\s,;|\x1a]|"")*'
_UNIT = r"[mu\u00b5\u03bcck]?(?:s|sec|V|m|Hz|N)(?:/s)?|(?i:deg|rad|samples|\w*(?:volt|second)s?)"

is_comment = re.compile(COMMENT_PATTERN).match
is_number = re.compile("|".join(pattern.pattern for pattern in NUMBER_PATTERNS.values())).fullmatch
is_missing = re.compile(r"(?i)|nan|#?n/?a|null|none|--?|\u2014").fullmatch
is_unit = re.compile(rf"[(\[].*[)\]]|-?|{_UNIT}").fullmatch
is_quantity_name = re.compile(rf"(?i:.*time.*)|.+[_ (\[](?:{_UNIT})[)\]]?").fullmatch
is_measurement = re.compile(rf"\W?\d*[.,\uff0e]\d+ ?\S{{0,5}}|\W?\d+ ?(?:{_UNIT})").fullmatch
# An error, or digits with at most one letter; but dates and names such as 1A are headings.
is_malformed_number = re.compile(
    r"(?i:[-+]?inf(?:inity)?|nan|n/?a|err(?:or)?|over(?:flow|load)?|saturated|clipped|invalid)"
    r"|[?*\ufffd]+|#(?:#+|\w\w|\S*[/!?]\S*)"
    r"|(?!\d+[-/:]\w+[-/:]|\d+(?: \w|[A-H])?$)\W*\d[\W\d_]*\w?[\W\d]*"
).fullmatch
# A summary row, a sentence with no measurement in it, or a ruled line.
is_footer = re.compile(
    r'(?i)[\s,;"]*(?:grand )?(?:total|sum|mean|average|median|sd|std|sem|min|max|count)s?\b:?"?'
    r"(?:[,;\t|].*| +-?\d.*|)|[^\W\d]+:? +[^\W\d](?:(?![,;\t|] *-?\d|\d\.\d).)*|[-=_`~]{3,}|end"
).fullmatch


def parse_number(cell: Any, decimal: DecimalMark) -> float:
    """Return NaN for a missing value, and infinity for anything else that is not a number."""
    if type(cell) in (float, int):
        return cell
    if not NUMBER_PATTERNS[decimal].fullmatch(text := str(cell).strip()):
        return math.nan if is_missing(text) else math.inf
    grouping = r"[,\s'\u2019]" if decimal == "point" else r"[.\s'\u2019]"
    return float(re.sub(grouping, "", text).replace(",", ".").replace("\u2212", "-"))
