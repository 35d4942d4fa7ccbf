"""The rules for Chinese, which spell numbers out in hanzi."""

import re
from decimal import Decimal

from babel.numbers import get_currency_name

from omni_ray.text.normalise.draft import Found, Reading, Rules, ahead, any_of, behind, table
from omni_ray.text.normalise.numerals import spell, whole
from omni_ray.text.normalise.units import CURRENCY_SIGNS, UNITS, unit_words

NUMBER = r"(?:\d{1,3}(?:,\d{3}){1,5}(?!\d)|\d++)(?:\.\d++)?"
SIGNS = table("+: 加; - −: 减; × *: 乘; ÷: 除以; =: 等于; <: 小于; >: 大于; : ：: 比")
LONGEST_AMOUNT = 8  # more digits than this, without commas, are a phone or order number

before_measure_word = ahead("[个位件天次本只张台周种条份点年岁小分名家辆杯块万千百]")
before_year, before_equals = ahead(r"(?:[-–~至到]\d{4})?年"), ahead(r"[\d\s+×*-]*=")
after_ordinal_mark = behind(r"第|\d[-–~]")
after_code_word = behind("(?:号码?|[证编密代]码|电话|手机|拨打|邮编)[是为]?[:：]?")

RULES = Rules()


@RULES.add(r"(?<!\d)(?P<year>\d{4})[-/.](?P<month>1[0-2]|0?[1-9])[-/.](?P<day>[0-3]?\d)(?!\d)")
def date(found: Found) -> Reading:
    month, day = (spell(int(found[part]), found.locale) for part in ("month", "day"))
    return f"{_one_by_one(found['year'])}年{month}月{day}日"


@RULES.add(
    r"(?<!\d)(?P<hour>[01]?\d|2[0-4])[:：](?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d))?(?!\d)"
)
def time(found: Found) -> Reading:
    words = "两" if int(found["hour"]) == 2 else _number(str(int(found["hour"])), found)
    words += "点"
    for part, name in (("minute", "分"), ("second", "秒")):
        if count := int(found[part] or 0):
            words += f"{'零' * (count < 10)}{spell(count, found.locale)}{name}"
    return words


@RULES.add(r"(?<![\d.,])\d{3,}+(?:-\d{3,}+)*(?![.,]\d)")
def code(found: Found) -> Reading:
    is_long = len(found[0].replace("-", "")) > LONGEST_AMOUNT and not found[0].endswith("000")
    if not (is_long or found[0][0] == "0" or after_code_word(found)):
        return None
    return "，".join(map(_one_by_one, found[0].split("-"))).replace("一", "幺")


@RULES.add(r"(?<=[\d%℃]) ?[-–~～+−×*÷=<>:：] ?(?=\d)|(?<![\dA-Za-z%])[-−](?=\d)")
def sign(found: Found) -> Reading:
    mark = found[0].strip()
    if not re.search(r"[\d%℃]$", found.before):
        return "零下" if re.match(r"[\d.]+ ?[°℃度]", found.after) else "负"
    return "到" if mark in "–~～" or (mark == "-" and not before_equals(found)) else SIGNS[mark]


@RULES.add(r"(?<![\d/])(?P<top>\d{1,3})/(?P<bottom>\d{1,3})(?![\d/])")
def fraction(found: Found) -> Reading:
    return f"{_number(found['bottom'], found)}分之{_number(found['top'], found)}"


@RULES.add(rf"(?P<sign>{any_of(CURRENCY_SIGNS)}) ?(?P<amount>{NUMBER})(?P<scale>[万亿]*)元?")
def price(found: Found) -> Reading:
    is_yuan = found["sign"] in "¥￥"
    name = "元" if is_yuan else get_currency_name(CURRENCY_SIGNS[found["sign"]], locale="zh")
    return _number(re.sub(r"\.0+$|(\.\d)0$", r"\1", found["amount"]), found) + found["scale"] + name


@RULES.add(rf"(?P<amount>{NUMBER})(?: ?(?P<unit>[%％]|{any_of(UNITS)}(?![A-Za-z])))?")
def quantity(found: Found) -> Reading:
    if len(found[0]) == 4 and found[0].isdecimal() and before_year(found):
        return _one_by_one(found[0])
    words = _number(found["amount"], found)
    if found["unit"] in ("%", "％"):
        return f"百分之{words}"
    if found["amount"] == "2" and (found["unit"] or before_measure_word(found)):
        words = words if after_ordinal_mark(found) else "两"
    if not found["unit"]:
        return words
    return words.join(unit_words(UNITS[found["unit"]], Decimal(2), found.locale))


def _number(text: str, found: Found) -> str:
    integer, _, decimals = text.replace(",", "").partition(".")
    words = re.sub("[ ,]", "", whole(integer.lstrip("0") or "0", found.locale)).replace("〇", "零")
    return f"{words}点{_one_by_one(decimals)}" if decimals else words


def _one_by_one(digits: str) -> str:
    return "".join("零一二三四五六七八九"[int(digit)] for digit in digits)
