"""Prices: a sign or an ISO code before or after the amount, with a scale or a range."""

from babel.numbers import get_currency_name

from omni_ray.text.normalise.draft import Found, Reading, Rules, any_of, table
from omni_ray.text.normalise.english.grammar import NUMBER, is_attributive, number
from omni_ray.text.normalise.numerals import START, spell
from omni_ray.text.normalise.units import CURRENCIES, CURRENCY_CODES

SCALES = ("thousand", "million", "billion", "trillion")
SHORT_SCALES = table("k: thousand; m mm mn mil: million; b bn: billion; t tn trn: trillion")
# Where people say less than CLDR's name: the singular, and the plural.
NAMES = table("""
    $: dollar dollars; GBP: pound pounds; JPY: yen yen; CNY: yuan yuan; INR: rupee rupees;
    KRW: won won; RUB: ruble rubles; BRL: real reais; THB: baht baht; ZAR: rand rand
""")
HUNDREDTHS = table("""
    USD EUR CAD AUD NZD HKD SGD ZAR: cent cents; GBP: penny pence; INR: paisa paise;
    BRL MXN: centavo centavos; CHF: centime centimes
""")
CURRENCY = any_of(CURRENCIES)
SCALE = (
    rf"(?:[ -]?(?i:{'|'.join(SCALES)}|lakh|crore)|(?i:{any_of(SHORT_SCALES)})| (?:bn|mn|M|B|K))\b"
)

# With a decimal comma, as "€1.299,99" is written in Europe.
AMOUNT = rf"(?:\d{{1,3}}(?:\.\d{{3}}){{0,4}},\d\d(?!,?\d)|{NUMBER})"

RULES = Rules()


@RULES.add(
    rf"(?<![^\W\d])(?P<currency>{CURRENCY})(?: ?\$)? ?(?P<minus>-)?"
    rf"(?:(?P<low>{NUMBER})(?P<low_scale>{SCALE})?(?P<to>[-–]| to (?=[\d.]+{SCALE})))?"
    rf"(?P<amount>{AMOUNT})(?P<scale>{SCALE})?"
    rf"(?: (?P<code>{any_of(CURRENCY_CODES)}|dollars|euros)\b)?"
)
def sign_first(found: Found) -> Reading:
    currency = found["code"] if found["code"] in CURRENCY_CODES else found["currency"]
    words = _price(found, currency, is_exact=not found["low"])
    if found["code"]:
        words = _ending_on("code", words)
    if found["low"]:
        words |= {"low": number(found["low"], found.locale), "to": "to"}
        words["low_scale"] = _scale(found["low_scale"])
    return {**words, "currency": "", "minus": "minus"}


@RULES.add(
    rf"{START}(?P<amount>{AMOUNT})(?P<scale>{SCALE})? ?(?P<currency>{CURRENCY})(?<!\.)(?!\w)"
)
def sign_last(found: Found) -> Reading:
    return _ending_on("currency", _price(found, found["currency"], is_exact=True))


@RULES.add(rf"{START}(?P<amount>{NUMBER})(?P<sign> ?¢|p\b)")
def small_change(found: Found) -> Reading:
    if found["sign"] == "p" and len(found["amount"].partition(".")[0]) > 2:
        return None  # a video's height
    names = HUNDREDTHS["GBP" if found["sign"] == "p" else "USD"].split()
    name = names[found["amount"] != "1" and not is_attributive(found)]
    return {"amount": number(found["amount"], found.locale), "sign": name}


def _price(found: Found, currency: str, is_exact: bool) -> dict[str, str]:
    code, locale, attributive = CURRENCIES[currency], found.locale, is_attributive(found)
    amount = found["amount"]
    if amount[-3:-2] == ",":
        amount = amount.replace(".", "").replace(",", ".")
    integer, _, decimals = amount.partition(".")
    own = NAMES.get(currency) or NAMES.get(code)
    one, many = own.split() if own else (_name(code, n) for n in (1, 2))
    words, name = number(amount, locale), one if attributive else many
    if found["scale"]:
        return {"amount": words, "scale": f"{_scale(found['scale'])} {name}"}
    in_hundredths = len(decimals) == 2 and (decimals == "00" or code in HUNDREDTHS)
    if not is_exact or (decimals and not in_hundredths):
        return {"amount": f"{words} {name}"}
    parts, cents = [], int(decimals or 0)
    if integer.strip("0") or not cents:
        parts.append(f"{number(integer or '0', locale)} {one if integer == '1' else name}")
    if cents:
        small = HUNDREDTHS[code].split()[cents != 1 and not (attributive and code != "GBP")]
        parts.append(f"{spell(cents, locale)} {small}")
    return {"amount": " and ".join(parts)}


def _name(code: str, count: int) -> str:
    return get_currency_name(code, count, "en").replace("US ", "U-S ")


def _ending_on(group: str, words: dict[str, str]) -> dict[str, str]:
    """Gives the last word of a price to the currency that is written after it."""
    *_, last = words
    head, _, name = words[last].rpartition(" ")
    return {**words, last: head, group: name}


def _scale(text: str) -> str:
    word = text.strip(" -").lower()
    return SHORT_SCALES.get(word, word)
