"""The symbols of units and currencies, and their names in any locale, from CLDR."""

import re
from decimal import Decimal
from functools import lru_cache

from babel.numbers import format_decimal
from babel.units import format_unit

from omni_ray.text.normalise.draft import table
from omni_ray.text.normalise.locales import Locale

UNITS = table("""
    km KM Km: length-kilometer; m: length-meter; cm: length-centimeter; mm: length-millimeter;
    µm μm: length-micrometer; nm: length-nanometer;
    m² m2: area-square-meter; km² km2: area-square-kilometer; cm² cm2: area-square-centimeter;
    ha: area-hectare; m³ m3: volume-cubic-meter; cm³ cm3: volume-cubic-centimeter;
    l L: volume-liter; ml mL: volume-milliliter; cl cL: volume-centiliter; dl dL: volume-deciliter;
    kg KG Kg: mass-kilogram; g: mass-gram; mg: mass-milligram; µg μg: mass-microgram;
    h: duration-hour; min: duration-minute; s: duration-second; ms: duration-millisecond;
    µs μs: duration-microsecond; ns: duration-nanosecond;
    km/h: speed-kilometer-per-hour; m/s: speed-meter-per-second; mph MPH: speed-mile-per-hour;
    m/s² m/s2 m/s^2: acceleration-meter-per-square-second;
    °C ºC ℃: temperature-celsius; °F ºF ℉: temperature-fahrenheit; °: angle-degree;
    kB KB kb: digital-kilobyte; MB mb: digital-megabyte; GB gb: digital-gigabyte;
    TB: digital-terabyte; PB: digital-petabyte; Mb Mbit: digital-megabit; Gb Gbit: digital-gigabit;
    Hz: frequency-hertz; kHz: frequency-kilohertz; MHz: frequency-megahertz;
    GHz Ghz: frequency-gigahertz; W: power-watt; mW: power-milliwatt; kW: power-kilowatt;
    MW: power-megawatt; GW: power-gigawatt; kWh: energy-kilowatt-hour; kJ: energy-kilojoule;
    kcal: energy-kilocalorie; V: electric-volt; mA: electric-milliampere; Ω Ω: electric-ohm;
    hPa: pressure-hectopascal; kPa: pressure-kilopascal; MPa: pressure-megapascal;
    mbar: pressure-millibar; mmHg: pressure-millimeter-ofhg; px: graphics-pixel
""")
CURRENCY_SIGNS = table("""
    $: USD; €: EUR; £: GBP; ¥ ￥ 円: JPY; ₹ Rs Rs.: INR; ₩: KRW; ₽: RUB; ₺: TRY; ₴: UAH; ₪: ILS;
    ₫: VND; ₦: NGN; ₱: PHP; ฿: THB; R$: BRL; US$: USD; C$ CA$: CAD; A$ AU$: AUD; NZ$: NZD;
    HK$: HKD; S$: SGD; MX$: MXN; CN¥ RMB: CNY; zł: PLN; Kč: CZK
""")
CURRENCY_CODES = {
    *CURRENCY_SIGNS.values(),
    *["CHF", "SEK", "NOK", "DKK", "ZAR", "AED", "SAR", "HUF", "IDR", "ARS"],
}
CURRENCIES = CURRENCY_SIGNS | {code: code for code in CURRENCY_CODES - {"TRY", "PHP"}}


@lru_cache(maxsize=4096)
def unit_words(unit: str, count: Decimal, locale: Locale) -> tuple[str, str]:
    """The words before and after `count` of a CLDR unit, in the plural form that it takes."""
    phrase = format_unit(count, unit, "long", locale=locale.cldr)
    before, _, after = phrase.partition(format_decimal(count, locale=locale.cldr))
    return re.sub(r"\s", " ", before).strip(), re.sub(r"\s", " ", after).strip()
