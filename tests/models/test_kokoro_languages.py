"""Whisper hears each of Kokoro's languages, and several speeds. `-s` prints the error rates."""

import unicodedata

import jiwer
import pyopenjtalk
import pytest

from omni_ray.config import Args
from omni_ray.in_process import load_pipeline
from tests.kokoro import kokoro_folder
from tests.support import SENTENCES, serving, wer

pytestmark = [pytest.mark.slow, pytest.mark.heavy]
TEXTS = {
    ("af_heart", "en"): [
        "I found your order, and it should arrive on Thursday before noon.",
        "Heavy snow covered the mountain road.",
        "Would you like me to send a receipt to your email address?",
    ],
    ("bf_emma", "en"): [
        "Please close the window before you leave.",
        "There is a little boat waiting near the bridge.",
        "She wrote a long letter to her teacher.",
    ],
    ("ef_dora", "es"): [
        "Los niños jugaron en el jardín hasta la cena.",
        "¿Quieres que te envíe el recibo por correo?",
        "Hay mucha nieve en la carretera, y hace frío.",
    ],
    ("ff_siwis", "fr"): [
        "Les enfants ont joué dans le jardin avant le dîner.",
        "Voulez-vous recevoir la facture par la poste ?",
        "Le train est arrivé en avance ce matin.",
    ],
    ("hf_alpha", "hi"): [
        "बच्चे शाम तक बगीचे में खेलते रहे।",
        "लड़की बड़ी किताब पढ़ रही है।",
        "आपकी गाड़ी आज सुबह जल्दी आ गई।",
    ],
    ("if_sara", "it"): [
        "I bambini hanno giocato in giardino fino a cena.",
        "La pizza rossa è pronta, grazie per la pazienza.",
        "Il treno è arrivato presto questa mattina.",
    ],
    ("pf_dora", "pt"): [
        "As crianças brincaram no jardim até a noite.",
        "Meu pai comprou pão e leite na cidade.",
        "O trem chegou mais cedo hoje de manhã.",
    ],
    ("jf_alpha", "ja"): [
        "子供たちは夕食まで庭で遊びました。",
        "ご注文の商品は、木曜日に東京へ届きます。",
        "新しい学校の近くに大きな病院があります。",
    ],
    ("zf_xiaoxiao", "zh"): [
        "孩子们在花园里一直玩到晚上。",
        "您的订单已经找到了，星期四可以送到。",
        "今天早上我们去银行取钱。",
    ],
}
# Whisper's small model misspells Hindi, and may write Mandarin in traditional characters.
MOST_ERRORS = {"hi": 0.3}
PROMPTS = {"zh": "以下是简体中文。"}


@pytest.fixture(scope="module")
def server():
    with serving(load_pipeline(Args(asr="openai/whisper-small", tts=str(kokoro_folder())))) as it:
        yield it


def letters(text, language):
    if language == "ja":  # one reading has many spellings
        text = pyopenjtalk.g2p(text, kana=True)
    return "".join(each for each in text.lower() if unicodedata.category(each)[0] in "LMN")


@pytest.mark.parametrize(("voice", "language"), TEXTS)
def test_whisper_hears_each_language(server, voice, language):
    text = " ".join(TEXTS[voice, language])
    audio = server.say(text, voice=voice)
    heard = server.hear(audio, language=language, prompt=PROMPTS.get(language, "")).text
    errors = jiwer.cer(letters(text, language), letters(heard, language))
    print(f"{voice}: {errors:.1%} of characters are wrong in {heard}")
    assert errors <= MOST_ERRORS.get(language, 0.05)


@pytest.mark.parametrize(
    ("voice", "speed"), [("af_heart", 0.5), ("af_heart", 1.5), ("af_bella+bm_george", 1)]
)
def test_whisper_hears_other_speeds_and_a_mix(server, voice, speed):
    assert wer(SENTENCES[1], server.hear(server.say(SENTENCES[1], "wav", voice, speed)).text) == 0
