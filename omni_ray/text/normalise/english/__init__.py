"""The rules for English, in order. The first to read a piece of text has it."""

from omni_ray.text.normalise.english import (
    addresses,
    arithmetic,
    codes,
    dates,
    fractions,
    measures,
    money,
    roman,
    times,
    web,
    words,
)

RULES = (
    *codes.FIRST,
    *dates.RULES,
    *times.RULES,
    *money.RULES,
    *web.RULES,
    *addresses.RULES,
    *words.FORMS,
    *dates.DECADES,
    *arithmetic.SIGNS,
    *measures.RULES,
    *fractions.RULES,
    *codes.RULES,
    *dates.YEARS,
    *roman.RULES,
    *arithmetic.RULES,
    *codes.LAST,
    *words.RULES,
)
