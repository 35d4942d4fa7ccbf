"""Released tables of `text.spoken` that have no successor. Nothing in omni-ray uses them."""

import re

CURRENCIES = {"$": ("dollar", "cent"), "€": ("euro", "cent"), "£": ("pound", "penny")}
MONTHS = "January February March April June July August September October November December"
EDGES = re.compile(r"([(\"'“‘]*)(.*?)([)\"'”’,;:!?]*)")
MONEY = re.compile(r"([$€£])(\d+(?:,\d{3})*)(?:\.(\d+))?(\.?)")
# Between digits, or between spaces, these are no markup.
ARITHMETIC = re.compile(r"(?<=\d)(\*\*?|[×^<>])(?=\d)|(?<=[\w)]) (\*\*?|[×^]|[<>]=?|!=) (?=[\w(-])")
REWORDINGS = [
    (re.compile(r"(?<=\w)\^(?=\w)"), " to the power of "),
    (re.compile(r"(?<=\d)(~(?=\d)|[-–](?=[$€£]\d))"), " to "),
    (re.compile(r"(?<!\S)~(?=[$€£]?\d)"), "about "),
    (re.compile(r"(?<!\S)-(?=[$€£]\d)"), "minus "),
]
SHORT_MONEY = re.compile(r"([$€£]\d[\d.]*)(bn|[kmb])\b", re.IGNORECASE)
