"""A telephone's star and hash keys, which would otherwise go as Markdown or be read as "times"."""

import re

from omni_ray.text.normalise.draft import Found, Reading, Rules, ahead, behind, nearby, table
from omni_ray.text.normalise.numerals import digits

# What each language calls * and #.
NAMES = table("""
    en: star pound; de: Stern Raute; fr: étoile dièse; es: asterisco almohadilla;
    it: asterisco cancelletto; pt: asterisco cardinal
""")
PRESS = (
    r"press\w*|dial\w*|hit|tap|push|enter|drücken|wählen|appuyez|tapez|composez|pulse|presione|"
    r"marque|prem[ai]|digit[ae]|tecle"
)
LINK = r"the|then|or|and|by|with|sie|die|oder|und|mit|sur|ou|et|puis|de|o|y|e|da|touche|tecla|tasto"

about_keys = nearby(PRESS)
after_press = behind(rf"\b(?:{PRESS}) [\"'“‘`*]*")
after_link = behind(rf"\b(?:{LINK}) [\"'“‘`*]*")
before_key = ahead(r"[\"'”’`*-]* ?(?:key|button|sign|symbol|taste)\b")

RULES = Rules()


# A key alone, or a service code such as *67 or *#06#. "*1*" is Markdown, and "#1" a number.
@RULES.add(
    r"(?<![^\s\"'“‘`])(?:\*(?![\w*#])|\*#?\d++(?:\*\d++)*+#?(?![\w*])(?![^*]*\S\*(?![\w#]))|#\d+#)"
    r"|(?<![\w#])#(?![\w#])"
)
def keys(found: Found) -> Reading:
    locale = found.locale
    is_cued = after_press(found) or before_key(found) or (after_link(found) and about_keys(found))
    if not is_cued or locale.language not in NAMES:
        return None
    star, hash_ = NAMES[locale.language].split()
    names = {"*": star, "#": "hash" if locale.british else hash_}
    return " ".join(names.get(it) or digits(it, locale) for it in re.findall(r"\d+|\D", found[0]))
