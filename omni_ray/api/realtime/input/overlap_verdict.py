"""Judges one short transcript of speech that was heard while an answer played."""

from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Literal

from omni_ray.text.backchannels import Remark, sort_remark, words_of

# `likely` stops the answer, but keeps it ready to resume.
Verdict = Literal["no", "likely", "yes"]
# The start of a backchannel is often misheard as one other word, and never for long.
ONE_WORD_MS, SURE_MS = 310, 700
OVERDUE_MS = 440  # too late to wait for another probe
BACKCHANNEL_MS = 850  # the longest, with the start of its pause
# A whole remark of a few words counts only if the ASR is this sure of them.
FEW_WORDS, LEAST_LOGPROB, ONE_WORD_LOGPROB = 2, -1.0, -0.6
MOST_NO_SPEECH = 0.4  # with its prompt, Whisper takes some barks for "uh-huh"
# Of a transcript's words, those that the answer has too. An echo is faint, and partly misheard.
ECHO_SHARE, DOUBTFUL_SHARE = 0.6, 0.3
BARKS = 3  # repeats; people say "bye bye" and "please, please"


@dataclass(frozen=True)
class PlayingAnswer:
    """What the caller is hearing."""

    recent_text: str  # the last few seconds, which an echo would repeat
    invites_reply: bool  # it has just asked a question, or is ending


@dataclass(frozen=True)
class Heard:
    """A probe's result."""

    text: str
    earlier_texts: tuple[str, ...]  # of the probes since the speech began, or began again
    language: str
    logprob: float
    no_speech: float
    voiced_ms: int  # since the speech began, or began again
    ongoing_ms: int  # the same up to now, if it has not paused; a busy ASR is well behind
    finished: bool  # a pause has followed, so no word is cut


def judge(heard: Heard, answer: PlayingAnswer, line_echoes: bool) -> Verdict:
    """Whether the caller wants the floor. `line_echoes`: there are other signs of an echo."""
    remark = sort_remark(heard.text, heard.language)
    if _is_echo(heard, remark, answer, line_echoes):
        return "no"
    if remark.commands:
        return "yes"
    if not (count := len(set(remark.words))):
        says_yes = remark.agrees and answer.invites_reply and heard.no_speech < MOST_NO_SPEECH
        return "yes" if says_yes else "no"
    if heard.voiced_ms < BACKCHANNEL_MS and not answer.invites_reply:
        earlier = (sort_remark(text, heard.language) for text in heard.earlier_texts)
        agreeing = sum(other.agrees and not other.words for other in earlier)
        if agreeing >= (1 if heard.finished else 3):
            return "no"  # only its tail is misheard
    if count == 1 and len(remark.words) >= BARKS and not answer.invites_reply:
        return "no"  # one sound over and over, such as a bark
    if heard.finished:
        least = ONE_WORD_LOGPROB if count == 1 and not answer.invites_reply else LEAST_LOGPROB
        return "yes" if count > FEW_WORDS else "likely" if heard.logprob > least else "no"
    if count > FEW_WORDS and heard.voiced_ms >= SURE_MS:
        return "yes" if share_repeated(heard.text, answer) < DOUBTFUL_SHARE else "likely"
    goes_on = heard.voiced_ms >= ONE_WORD_MS or heard.ongoing_ms >= OVERDUE_MS
    return "likely" if count > 1 or goes_on else "no"


def _is_echo(heard: Heard, remark: Remark, answer: PlayingAnswer, line_echoes: bool) -> bool:
    """Whether these are the answer's own words, which the echo canceller may have missed."""
    words, said = words_of(heard.text), words_of(answer.recent_text)
    if not set(" ".join(remark.commands).split()).issubset(said):
        return False
    # People repeat an answer's words too: its "no", or one of the choices that it offers.
    stands_alone = heard.finished and (len(words) == 1 or answer.invites_reply)
    if not line_echoes and (stands_alone or (remark.commands and len(words) <= 2)):
        return False
    return share_repeated(heard.text, answer) >= ECHO_SHARE


def share_repeated(text: str, answer: PlayingAnswer) -> float:
    """The share of a transcript's words that the answer has just said, in that order."""
    words, said = words_of(text), words_of(answer.recent_text)
    blocks = SequenceMatcher(None, words, said, autojunk=False).get_matching_blocks()
    return sum(block.size for block in blocks) / max(len(words), 1)
