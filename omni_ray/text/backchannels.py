"""Word lists that tell a listener's backchannel ("uh-huh") from a bid for the floor ("wait")."""

import re
from dataclasses import dataclass
from functools import cache

from omni_ray.text.marks import UNIT

# How ASR models write hums and noises, in any language.
HUM = re.compile(r"h*m+h*m*|u+[hm]*|a+h+a*|h[aeu]h?|o+[hw]*|e+h+")
NOISE = re.compile(
    r"w?[hw]oo+[fp]?|wh?[ao]p|wh|[rw]uff|bow|arf|bark(s|ing)?|ugh|ahem|coughs?|music|beep"
)
SOUND_TAG = re.compile(r"\[[^\[\]]*\]|\([^()]*\)|\*[^*]*\*")


@dataclass(frozen=True)
class Lexicon:
    """One language's phrases, between commas. English's count in every language."""

    example: str  # as an ASR prompt, it makes a model spell such short sounds as the lists do
    backchannels: str
    commands: str


LEXICONS = {
    "en": Lexicon(
        "Uh-huh. Stop. Yeah. Wait, no. Mm-hmm. Okay.",
        "yeah, yea, yay, ya, yah, yes, yep, yup, ok, okay, right, alright, all right, sure, i see, "
        "got it, gotcha, good, great, nice, cool, fine, wow, gosh, true, exactly, of course, "
        "i know, that's right, that's good, sounds good, makes sense, perfect, interesting, go on, "
        "thanks, thank you, no problem, no worries, i understand, understood, absolutely, indeed, "
        "that makes sense, sounds great, that's great, that's fine, that's true, very good, "
        "really, okay then, all right then, fair enough, definitely, totally, correct, awesome, "
        "lovely, excellent, wonderful, noted, will do, go ahead, carry on, keep going, i hear you",
        # "No" is often transcribed as "now".
        "stop, wait, no, nope, now, hold, hang, sorry, excuse, pardon, actually, what, why, hey, "
        "hello, wrong, enough, quiet, cancel, repeat, operator, agent, but, help, uh uh",
    ),
    "de": Lexicon(
        "Aha. Stopp. Ja. Moment, nein. Mhm. Genau.",
        "ja, jo, genau, gut, klar, richtig, stimmt, ach so, verstehe, alles klar, danke",
        "stopp, halt, nein, nee, moment, warte, warten, entschuldigung, aber, falsch",
    ),
    "es": Lexicon(
        "Ajá. Para. Sí. Espera, no. Mhm. Vale.",
        "sí, si, ajá, vale, claro, bueno, bien, entiendo, de acuerdo, exacto, gracias",
        "para, pare, espera, espere, alto, momento, perdón, perdona, disculpe, pero",
    ),
    "fr": Lexicon(
        "Hum hum. Stop. Oui. Attendez, non. Mhm. D'accord.",
        "oui, ouais, hum, d'accord, je vois, bien, très bien, voilà, c'est ça, bien sûr, merci",
        "non, attends, attendez, arrête, arrêtez, mais, quoi",
    ),
    "it": Lexicon(
        "Ah ah. Basta. Sì. Aspetta, no. Mhm. Certo.",
        "sì, si, certo, va bene, bene, capisco, esatto, giusto, grazie",
        "basta, aspetta, aspetti, ferma, scusa, scusi, ma",
    ),
    "pt": Lexicon(
        "Aham. Para. Sim. Espera, não. Uhum. Certo.",
        "sim, aham, uhum, certo, claro, tá, tá bom, é, pois, entendi, isso, obrigado, obrigada",
        "não, para, pare, espera, espere, peraí, desculpa, mas",
    ),
    "ja": Lexicon(
        "うん。待って。はい。いいえ、違います。なるほど。",
        "はい, うん, ええ, ああ, へえ, そう, そうですね, そうですか, なるほど, わかりました",
        "待って, まって, いいえ, いや, 違, ちょっと, やめて, すみません",
    ),
    "zh": Lexicon(
        "嗯。等一下。对。不是，停。好的。",
        "嗯, 哦, 啊, 对, 對, 对的, 好, 好的, 是, 是的, 行, 明白, 明白了, 知道了, 谢谢, 謝謝",
        "停, 等, 不, 别, 別, 但是, 什么, 什麼",
    ),
}


@dataclass(frozen=True)
class Remark:
    """A short transcript, sorted. If `words` is empty and it does not agree, it is a noise."""

    words: list[str]  # that are neither backchannels nor noises
    agrees: bool  # it has a backchannel
    commands: list[str]


def words_of(text: str) -> list[str]:
    """The text's words in lower case, or its characters in a script without spaces."""
    return UNIT.findall(SOUND_TAG.sub(" ", text).casefold())


def sort_remark(text: str, language: str) -> Remark:
    backchannel, command = _patterns(language if language in LEXICONS else "en")
    rest, backchannels = backchannel.subn("", " ".join(words_of(text)))
    sounds = [word for word in rest.split() if not NOISE.fullmatch(word)]
    words = [word for word in sounds if not HUM.fullmatch(word)]
    return Remark(words, bool(backchannels) or words != sounds, command.findall(rest))


@cache
def _patterns(language: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    own, english = LEXICONS[language], LEXICONS["en"]
    backchannels = _any_of(f"{own.backchannels}, {english.backchannels}")
    return backchannels, _any_of(f"{own.commands}, {english.commands}")


def _any_of(phrases: str) -> re.Pattern[str]:
    spelt = {re.escape(" ".join(words_of(phrase))) for phrase in phrases.split(",")}
    return re.compile(rf"(?<!\S)(?:{'|'.join(sorted(spelt, key=len, reverse=True))})(?!\S)")
