"""A clip in; its speech tokens for the talker, and all its features for the vocoder, out."""

from omni_ray.checkpoint import Checkpoint
from omni_ray.models.common.speech.features import Features, VoiceEncoder
from omni_ray.models.common.speech.shapes import FRAMES_PER_CODE
from omni_ray.models.cosyvoice3 import SPEAKER, TOKENIZER
from omni_ray.models.cosyvoice3.recipe import Recipe
from omni_ray.payload import Payload
from omni_ray.stages import Runtime


def cosy_encoder(checkpoint: Checkpoint, recipe: Recipe, runtime: Runtime) -> VoiceEncoder:
    graphs = checkpoint.path(TOKENIZER), checkpoint.path(SPEAKER)
    features = Features(*graphs, recipe.feat_extractor.fmax, runtime.threads)

    def prepare(clip: bytes) -> list[Payload]:
        tokens, speaker, mel = features.of(clip)
        tokens = tokens[: len(mel) // FRAMES_PER_CODE]
        voice = {"prompt": tokens, "speaker": speaker, "mel": mel[: FRAMES_PER_CODE * len(tokens)]}
        return [Payload(to="talker", prompt=tokens), Payload(to="vocoder", bulk=voice)]

    return VoiceEncoder(prepare, runtime)
