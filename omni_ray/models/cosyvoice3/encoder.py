"""The encoder stage: a reference clip's codes for the talker, and its features for the vocoder."""

from omni_ray.checkpoint import Checkpoint
from omni_ray.messages import VoiceFeatures
from omni_ray.models.common.speech.features import VoiceEncoder, VoiceFeatureExtractor
from omni_ray.models.common.speech.messages import FlowVoice, VocoderVoice
from omni_ray.models.common.speech.shapes import FRAMES_PER_CODE
from omni_ray.models.cosyvoice3 import SPEAKER, TOKENIZER
from omni_ray.models.cosyvoice3.messages import CosyTalkerVoice
from omni_ray.models.cosyvoice3.recipe import CosyRecipe
from omni_ray.stages import Runtime


def cosy_encoder(checkpoint: Checkpoint, recipe: CosyRecipe, runtime: Runtime) -> VoiceEncoder:
    graphs = checkpoint.path(TOKENIZER), checkpoint.path(SPEAKER)
    features = VoiceFeatureExtractor(*graphs, recipe.feat_extractor.fmax, runtime.threads)

    def prepare(clip: bytes) -> list[VoiceFeatures]:
        codes, speaker, mel = features.of(clip)
        codes = codes[: len(mel) // FRAMES_PER_CODE]
        voice = FlowVoice(prompt=codes, speaker=speaker, mel=mel[: FRAMES_PER_CODE * len(codes)])
        return [CosyTalkerVoice(to="talker", prompt=codes), VocoderVoice(to="vocoder", bulk=voice)]

    return VoiceEncoder(prepare, runtime)
