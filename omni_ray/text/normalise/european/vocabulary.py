"""The words that the rules for German, French, Spanish, Italian and Portuguese need beyond CLDR."""

from dataclasses import dataclass

from omni_ray.text.normalise.draft import table


@dataclass(frozen=True)
class LocalWords:
    signs: dict[str, str]  # with the en dash of a range, and the decimal marks
    money: dict[str, str]  # singular and plural, where people say less than CLDR's name
    cents: str  # singular and plural
    scales: dict[str, str]  # singular and plural
    of: str  # between a million and what it counts
    feminine: str  # a pattern for the feminine names of units and currencies
    fractions: dict[str, str]  # singular and plural by denominator, where it is no ordinal
    half: tuple[str, str]  # before a masculine and a feminine noun
    clock: tuple[str, str]  # a full hour, and one with minutes
    abbreviations: dict[str, str]  # without their spaces
    phone_words: str  # a pattern for the words before a phone number or a code
    century: str  # a pattern


VOCABULARIES = {
    "de": LocalWords(
        signs=table(
            "–: bis; +: plus; −: minus; ×: mal; ÷: geteilt durch; =: gleich; ^: hoch; %: Prozent; "
            "/: pro; ,: Komma; .: Punkt; :: zu; &: und; ~: etwa; <: kleiner als; >: größer als"
        ),
        money=table("$: Dollar Dollar; GBP: Pfund Pfund; JPY: Yen Yen; CHF: Franken Franken"),
        cents="Cent Cent",
        scales=table(
            "Mio. Million Millionen: Million Millionen; "
            "Mrd. Milliarde Milliarden: Milliarde Milliarden"
        ),
        of="",
        feminine=r"\w+(?:e|ion|ung|heit|keit)\b|Frau|Nacht|Person",
        fractions=table("2: halb halbe"),
        half=("ein halber", "eine halbe"),
        clock=("{hour} Uhr", "{hour} Uhr {minute}"),
        abbreviations=table(
            "z.B.: zum Beispiel; d.h.: das heißt; u.a.: unter anderem; bzw.: beziehungsweise; "
            "ca.: circa; Nr.: Nummer; Dr.: Doktor; Prof.: Professor; inkl.: inklusive; "
            "ggf.: gegebenenfalls; Tel.: Telefon; Str.: Straße; evtl.: eventuell; "
            "Mio.: Millionen; Mrd.: Milliarden"
        ),
        phone_words=r"\w+nummer|\w*code|PIN|PLZ|Postleitzahl|Notruf|Tel\.|Telefon|"
        r"(?:rufen|wählen) Sie(?: die)?",
        century="Jahrhundert",
    ),
    "fr": LocalWords(
        signs=table(
            "–: à; +: plus; −: moins; ×: fois; ÷: divisé par; =: égale; ^: puissance; "
            "%: pour cent; "
            "/: par; ,: virgule; .: point; :: à; &: et; ~: environ; <: inférieur à; >: supérieur à"
        ),
        money=table("$ USD: dollar dollars; GBP: livre livres; JPY: yen yens"),
        cents="centime centimes",
        scales=table(
            "M million millions: million millions; Md milliard milliards: milliard milliards"
        ),
        of="de",
        feminine=r"heure|minute|\w*seconde|livre|\w*calorie|roupie|couronne|personne|fois|\w+(?:tion|ure|ette|sse|ine|ée)",
        fractions=table("2: demi demis; 3: tiers tiers; 4: quart quarts"),
        half=("un demi", "une demi"),
        clock=("{hour} {hours}", "{hour} {hours} {minute}"),
        abbreviations=table(
            "M.: monsieur; Mme: madame; Mlle: mademoiselle; Dr Dr.: docteur; "
            "n° N°: numéro; env.: environ"
        ),
        phone_words=r"code(?: postal| PIN)?|numéro de \w+",
        century="siècle",
    ),
    "es": LocalWords(
        signs=table(
            "–: a; +: más; −: menos; ×: por; ÷: entre; =: igual a; ^: elevado a; %: por ciento; "
            "/: por; ,: coma; .: punto; :: a; &: y; ~: unos; <: menor que; >: mayor que"
        ),
        money=table("$: dólar dólares; GBP: libra libras; JPY: yen yenes; MXN ARS: peso pesos"),
        cents="céntimo céntimos",
        scales=table("M millón millones: millón millones"),
        of="de",
        feminine=r"(?!día|\w+ema\b)\w+a\b|\w+(?:ión|ion|dad)|ve[zc]|noche|mujer",
        fractions=table("2: medio medios; 3: tercio tercios"),
        half=("medio", "media"),
        clock=("{hour}", "{hour} y {minute}"),
        abbreviations=table(
            "Sr.: señor; Sra.: señora; Srta.: señorita; Dr.: doctor; Dra.: doctora; Ud.: usted; "
            "p.ej.: por ejemplo; aprox.: aproximadamente; n.º nº núm.: número; Avda.: avenida"
        ),
        phone_words=r"código(?: postal)?|PIN|número de \w+|teléfono|llam\w+ al",
        century="siglo",
    ),
    "it": LocalWords(
        signs=table(
            "–: a; +: più; −: meno; ×: per; ÷: diviso; =: uguale; ^: elevato a; %: per cento; "
            "/: al; ,: virgola; .: punto; :: a; &: e; ~: circa; <: minore di; >: maggiore di"
        ),
        money=table("$: dollaro dollari; GBP: sterlina sterline; JPY: yen yen"),
        cents="centesimo centesimi",
        scales=table(
            "mln milione milioni: milione milioni; mld miliardo miliardi: miliardo miliardi"
        ),
        of="di",
        feminine=r"(?!\w+ema\b)\w+a\b|\w+ione|notte",
        fractions=table("2: mezzo mezzi"),
        half=("mezzo", "mezza"),
        clock=("{hour}", "{hour} e {minute}"),
        abbreviations=table(
            "Sig.: signor; Sig.ra: signora; Dott.: dottor; Dott.ssa: dottoressa; Prof.: professor"
        ),
        phone_words=r"codice(?: postale)?|PIN|CAP|numero d[i'] ?\w+|telefono|chiam\w+ il",
        century="secolo",
    ),
    "pt": LocalWords(
        signs=table(
            "–: a; +: mais; −: menos; ×: vezes; ÷: dividido por; =: igual a; ^: elevado a; "
            "%: por cento; /: por; ,: vírgula; .: ponto; :: a; &: e; ~: cerca de; <: menor que; "
            ">: maior que"
        ),
        money=table("$: dólar dólares; BRL: real reais; GBP: libra libras; JPY: iene ienes"),
        cents="centavo centavos",
        scales=table("mi milhão milhões: milhão milhões; bi bilhão bilhões: bilhão bilhões"),
        of="de",
        feminine=r"(?!dia|\w*(?:gram|em)a\b)\w+a\b|\w+(?:ção|çõe|dade)|vez|noite|mulher",
        fractions=table("2: meio meios; 3: terço terços"),
        half=("meio", "meia"),
        clock=("{hour} {hours}", "{hour} {hours} e {minute}"),
        abbreviations=table(
            "Sr.: senhor; Sra.: senhora; Dr.: doutor; Dra.: doutora; n.º nº: número; Av.: avenida"
        ),
        phone_words=r"código|PIN|CEP|número d[eo] \w+|telefone|ligue(?: para)?(?: o)?",
        century="século",
    ),
}
