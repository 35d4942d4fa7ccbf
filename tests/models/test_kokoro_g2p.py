"""Kokoro's front ends. The phonemes expected outside English are those of its makers' `misaki`."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from omni_ray.checkpoint import Checkpoint
from omni_ray.models.kokoro.g2p import LANGUAGES, g2p_for
from omni_ray.models.piper.phonemes import Phonemiser
from omni_ray.text.spoken import spoken_words
from tests.kokoro import kokoro_folder
from tests.support import TTS

EXAMPLES = [
    ("a", "A little bird found the button.", "ɐ lˈɪTᵊl bˈɜɹd fˈWnd ðə bˈʌtᵊn."),
    ("a", 'He said: "Wait—why?" (really)...', "hi sˈɛd: “wˈAt— wˈI?” (ɹˈiəli)…"),
    ("a", "I delete boxes.", "ˌI dəlˈit bˈɑksᵻz."),
    ("b", "Go there, Joy!", "ɡˌQ ðˈɛː, ʤˈY!"),
    ("e", "Hay mucha nieve y hace frío.", "ˈI mˈuʧa njˈeβe i ˈaθe fɾˈio."),
    ("f", "Bonjour, « oui » !", "bɔ̃ʒˈuʁ, “wˈi”!"),
    ("h", "लड़की किताब पढ़ रही है।", "lˈʌr.kˌi kɪtˈaːb pˈʌr.h ɾˌəhi hɛː."),
    ("i", "La pizza rossa è pronta.", "la pˈiʦːa rˈoSa e prˈonta."),
    ("p", "Meu pai comprou leite.", "meʊ pˈI komprˈow lˈAʧy."),
    ("j", "学校の近くに病院があります。", "ɡaʔkoː no ʨikakɯ ɲi bʲoːiɴ ɡa aɾʲimasɨ."),
    ("z", "我们去银行，吃饭。", "wo↓mən ʨʰy↘ i↗nxa↗ŋ, ꭧʰɨ→fa↘n."),
]


@pytest.mark.parametrize(("language", "text", "phonemes"), EXAMPLES)
def test_each_language_is_spelt_in_kokoros_phonemes(language, text, phonemes):
    assert g2p_for(language)(text).text == phonemes
    tokenizer = Checkpoint.locate(str(kokoro_folder())).json("tokenizer.json")
    assert set(phonemes) <= set(tokenizer["model"]["vocab"])


@pytest.mark.parametrize(
    ("language", "text", "word", "sounds"),
    [
        ("a", "It costs $5 today.", "$5", "fˈIv dˈɑləɹz"),
        ("j", "これは1,200円です。", "1,200", "seɲɲiçakɯ"),
        ("z", "我买iPhone了", "iPhone", "ˈI fˈOn"),
    ],
)
def test_a_word_keeps_its_written_form(language, text, word, sounds):
    phonemes = g2p_for(language)(text)
    assert {w: phonemes.text[start:end] for w, start, end in phonemes.words}[word] == sounds


@pytest.mark.parametrize(
    ("digits", "hanzi"),
    [
        ("2024年", "二零二四年"),
        ("¥1,200.5", "一千二百点五元"),
        ("-50%", "负百分之五十"),
        ("3:05", "三点零五分"),
        ("2个", "两个"),
        ("第2个", "第二个"),
        ("138012345", "幺三八零幺二三四五"),
    ],
)
def test_mandarin_reads_numbers(digits, hanzi):
    written, spelt = (g2p_for("z")(text).text.replace(" ", "") for text in (digits, hanzi))
    assert written == spelt


def test_a_script_that_espeak_would_only_name_is_left_out():
    assert g2p_for("a")("Hello 你好").text == g2p_for("a")("Hello").text


PIECES = [*'aé1٣ .,-"(«…%$:[]&?\0', "[[", "word", "你好", "っ", "ー", "𠀀", "नम", "😀", "9" * 20]


@pytest.mark.parametrize("language", LANGUAGES)
@settings(max_examples=25)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_gives_words_in_order(language, text):
    phonemes = g2p_for(language)(text)
    edges = [0, *(edge for word in phonemes.words for edge in word[1:]), len(phonemes.text)]
    assert all(earlier <= later for earlier, later in pairwise(edges))


def test_piper_and_kokoro_share_espeak_across_threads():
    config = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx.json"
    piper, text = Phonemiser(Checkpoint.locate(TTS).json(config)), "Pizza 25, radio 7."
    readers = [lambda: piper.phonemes(spoken_words(text))]
    readers += [lambda letter=letter: g2p_for(letter)(text).text for letter in "befi"]
    alone = [read() for read in readers]
    assert len(set(map(str, alone))) == len(readers)
    with ThreadPoolExecutor(len(readers)) as pool:
        together = pool.map(lambda read: [read() for _ in range(10)], readers)
    assert list(together) == [[phonemes] * 10 for phonemes in alone]
